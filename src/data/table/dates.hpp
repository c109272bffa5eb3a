#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "data/encoding.hpp"

namespace lockstep {

/// A date, a time of day, or both, as a cell has it.
struct WrittenDate {
  /// In days since 1970, in UTC, if the day comes before the month and if it comes after. Each is empty if the cell
  /// cannot be read so, and they are equal if the order makes no difference.
  std::optional<double> day_first;
  std::optional<double> month_first;

  bool is_beyond_doubt = true;  ///< Unlike 2011-12 or 10:30, which may be a season or a score.
  bool has_day = true;

  std::optional<double> days(DateOrder order) const { return order == DateOrder::mdy ? month_first : day_first; }
};

/// ISO's forms, those with dots or slashes, and those with an English month. docs/tables.md has examples.
std::optional<WrittenDate> date_in(std::string_view cell);

/// Of the year, the week and the day, those whose cycle the `days` show. A model could learn nothing of the others.
std::vector<double> periods_shown_by(std::span<const double> days);

}  // namespace lockstep
