#pragma once

namespace std {
using ::memcpy, ::memset;
}
