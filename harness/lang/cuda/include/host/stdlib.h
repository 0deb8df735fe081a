#pragma once

namespace std {
using ::abs, ::free, ::labs, ::llabs, ::malloc;
}
