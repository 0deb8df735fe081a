# kopt: scratch float scaled[rows * cols]
# kopt: tensormap tile = x dims(cols, rows) strides(4 * cols) box(64, 8)
# kopt: launch scale_tile<<<ceil_div(rows, 8)>>>(tile, scaled, a, nullptr, rows, cols, 1, 8) warps(2)
# kopt: launch shift_tile<<<ceil_div(rows, 8)>>>(scaled, y, step, rows, cols)
import triton
import triton.language as tl


@triton.jit
def scale_tile(tile, scaled, a, bias, rows, cols, stride, ROWS: tl.constexpr):
    tl.static_assert(bias is None)
    row, column = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, 64)[None, :]
    values = a * tile.load([tl.program_id(0) * ROWS, 0])
    tl.store(scaled + row * cols + column * stride, values, (row < rows) & (column < cols))


@triton.jit
def shift_tile(scaled, y, step: tl.int64, rows, cols, ROWS: tl.constexpr = 8):
    source = tl.make_tensor_descriptor(scaled, [rows, cols], [cols, 1], [ROWS, 64])
    target = tl.make_tensor_descriptor(y, [rows, cols], [cols, 1], [ROWS, 64])
    at = tl.program_id(0) * ROWS
    target.store([at, 0], source.load([at, 0]) + step.to(tl.float32))
