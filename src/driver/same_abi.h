// Compares one of our declarations of a function with the vendor's.
#pragma once

#include <type_traits>

namespace tutti::driver {

template <typename T>
consteval size_t size_of_target() {
  using Target = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T> && !std::is_function_v<Target> &&
                requires { sizeof(Target); }) {
    return sizeof(Target);  // NOLINT(bugprone-sizeof-expression)
  }
  return 0;
}

// They travel in the same register, and point to things of the same size where both say to what.
template <typename A, typename B>
inline constexpr bool kPassedAlike =
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    sizeof(A) == sizeof(B) && std::is_floating_point_v<A> == std::is_floating_point_v<B> &&
    (size_of_target<A>() == size_of_target<B>() || size_of_target<A>() * size_of_target<B>() == 0);

template <typename Ours, typename Theirs>
inline constexpr bool kSameAbi = false;

template <typename A, typename... As, typename B, typename... Bs>
requires(sizeof...(As) ==
         sizeof...(Bs)) inline constexpr bool kSameAbi<A (*)(As...), B (*)(Bs...)> =
    kPassedAlike<A, B> && (kPassedAlike<As, Bs> && ...);

}  // namespace tutti::driver
