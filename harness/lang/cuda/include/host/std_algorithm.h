#pragma once

namespace std {

template <class _Tp> constexpr __device__ const _Tp& min(const _Tp& __a, const _Tp& __b) {
    return __b < __a ? __b : __a;
}

template <class _Tp> constexpr __device__ const _Tp& max(const _Tp& __a, const _Tp& __b) {
    return __a < __b ? __b : __a;
}

template <class _Tp> constexpr __device__ _Tp min(initializer_list<_Tp> __values) {
    _Tp __least = *__values.begin();
    for (const _Tp& __value : __values) __least = std::min(__least, __value);
    return __least;
}

template <class _Tp> constexpr __device__ _Tp max(initializer_list<_Tp> __values) {
    _Tp __greatest = *__values.begin();
    for (const _Tp& __value : __values) __greatest = std::max(__greatest, __value);
    return __greatest;
}

template <class _Tp> constexpr __device__ const _Tp& clamp(const _Tp& __x, const _Tp& __lo, const _Tp& __hi) {
    return __x < __lo ? __lo : __hi < __x ? __hi : __x;
}

}  // namespace std
