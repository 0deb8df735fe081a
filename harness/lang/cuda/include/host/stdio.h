#pragma once

namespace std {
using ::printf;
}
