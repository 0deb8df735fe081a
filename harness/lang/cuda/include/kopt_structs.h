// Extends kopt_parameters.h to plain structs: 300, the size, the alignment, each field, and 301.
// A struct's fields are counted by how many initializers it takes, and named by a structured binding.
namespace kopt_detail {

template <int Count> struct field_count { static constexpr int value = Count; };
template <class T, int Count, class = void> struct takes { static constexpr bool value = false; };

template <class T, class... Fields>
using struct_codes = typename joined<code_list<300, sizeof(T), alignof(T)>, typename described<Fields>::codes..., code_list<301>>::codes;

#define KOPT_LIST(...) __VA_ARGS__
#define KOPT_FIELDS(count, braces, names, types) \
    template <class T> struct takes<T, count, decltype(void(T{KOPT_LIST braces}))> { static constexpr bool value = true; }; \
    template <class T> auto field_codes(T& whole, field_count<count>) { auto& [KOPT_LIST names] = whole; return struct_codes<T, KOPT_LIST types>{}; }
KOPT_EVERY_COUNT
#undef KOPT_FIELDS
#undef KOPT_LIST
template <class T> auto field_codes(T&, field_count<0>) { return struct_codes<T>{}; }

template <class T, int Count = 0> constexpr int count_fields() {
    if constexpr (takes<T, Count + 1>::value) return count_fields<T, Count + 1>();
    else return Count;
}

// 128 bytes in one field is a tensor map.
template <class T> constexpr bool is_plain_struct() {
    if constexpr (__is_class(T) && code<T>::value == 99) {
        if constexpr (__is_aggregate(T)) return count_fields<T>() >= (sizeof(T) == 128 ? 2 : !__is_empty(T)) && count_fields<T>() < KOPT_MAX_FIELDS;
    }
    return false;
}

template <bool> struct only_if {};
template <> struct only_if<true> { using type = void; };

template <class T> struct described<T, typename only_if<is_plain_struct<T>()>::type> {
    using codes = decltype(field_codes(*static_cast<T*>(nullptr), field_count<count_fields<T>()>{}));
};

template <class T> struct described<T* __restrict__, void> : described<T*> {};
template <class T> struct described<T* const __restrict__, void> : described<T*> {};
template <class T> struct described<T, typename only_if<__is_enum(T)>::type> : described<__underlying_type(T)> {};

template <class T, int Count> struct repeated : joined<typename described<T>::codes, typename repeated<T, Count - 1>::codes> {};
template <class T> struct repeated<T, 0> { using codes = code_list<>; };
template <class T, decltype(sizeof(0)) Count> struct described<T[Count], void>
    : joined<code_list<300, sizeof(T) * Count, alignof(T)>, typename repeated<T, Count>::codes, code_list<301>> {};

}  // namespace kopt_detail
