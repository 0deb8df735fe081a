// For CUB, whose older releases include this header even under NVRTC.
#pragma once
#include <type_traits>

namespace std {

struct input_iterator_tag {};
struct output_iterator_tag {};
struct forward_iterator_tag : input_iterator_tag {};
struct bidirectional_iterator_tag : forward_iterator_tag {};
struct random_access_iterator_tag : bidirectional_iterator_tag {};

template <class _It> struct iterator_traits {
    using value_type = typename _It::value_type;
    using difference_type = typename _It::difference_type;
};

template <class _Tp> struct iterator_traits<_Tp*> {
    using value_type = remove_cv_t<_Tp>;
    using difference_type = ptrdiff_t;
    using pointer = _Tp*;
    using reference = _Tp&;
    using iterator_category = random_access_iterator_tag;
};

}  // namespace std
