#pragma once

namespace lockstep {

/// A number whose default depends on the model. It is used like a `T`, and knows whether the program has set it.
template <class T>
class Defaulted {
 public:
  constexpr Defaulted(T value) : value_(value) {}  // NOLINT(google-explicit-constructor)

  /// One that has not been set, and reads as `value`.
  static constexpr Defaulted to(T value) {
    Defaulted number(value);
    number.is_set_ = false;
    return number;
  }

  constexpr operator T() const { return value_; }  // NOLINT(google-explicit-constructor)
  constexpr T value() const { return value_; }
  constexpr bool is_set() const { return is_set_; }

  constexpr Defaulted& operator+=(T other) { return *this = value_ + other; }
  constexpr Defaulted& operator-=(T other) { return *this = value_ - other; }
  constexpr Defaulted& operator*=(T other) { return *this = value_ * other; }
  constexpr Defaulted& operator/=(T other) { return *this = value_ / other; }

 private:
  T value_;
  bool is_set_ = true;
};

}  // namespace lockstep
