#include "cli/status_command.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <cmath>

#include "core/clock.hpp"
#include "core/console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "launch/outcome.hpp"
#include "launch/run_status.hpp"

namespace lockstep {
namespace {

std::string first_line_of(const Json& failure) {
  return printable(split(failure.at("message").get<std::string>(), '\n').front());
}

std::string describe(const Json& status) {
  constexpr std::size_t kMaxFaultsShown = 5;
  std::string text = "state: " + status.at("state").get<std::string>();
  const auto add = [&](std::string_view name, const char* field, const auto& format) {
    if (const Json& value = status.at(field); !value.empty()) text += fmt::format("\n{}: {}", name, format(value));
  };
  add("cause", "failure", first_line_of);
  add("step", "step", [&](std::uint64_t step) {
    const Json& total = status.at("total_steps");
    return format_count(step) + (total.is_null() ? "" : " of " + format_count(total));
  });
  add("loss", "loss", [](double loss) { return fmt::format("{:.4g}", loss); });
  add("time left", "seconds_left", format_seconds);
  add("last step", "seconds_since_step", [](double seconds) { return format_seconds(std::round(seconds)) + " ago"; });
  add("ranks", "ranks", [](std::uint64_t ranks) { return format_count(ranks); });
  add("left out", "hosts_left_out",
      [](const Json& hosts) { return format_list(hosts.get<std::vector<std::string>>()); });
  add("checkpoint", "checkpoint", [](const Json& path) { return printable(path.get<std::string>()); });
  add("goodput", "goodput", [](double share) { return fmt::format("{:.0f}%", 100 * share); });
  const Json& faults = status.at("faults");
  text += fmt::format("\nfaults: {}", faults.size());
  for (std::size_t i = faults.size() - std::min(faults.size(), kMaxFaultsShown); i < faults.size(); ++i) {
    text += fmt::format("\n  {:%F %T}  {}", to_local_time(faults[i].at("time").get<std::time_t>()),
                        first_line_of(faults[i]));
  }
  return text;
}

}  // namespace

int status_command(Arguments arguments) {
  bool json = false;
  OptionTable table;
  table.group("Output");
  table.add_flag("json", "Print it as one line of JSON", json);
  if (asks_for_help(arguments)) {
    return print_once(help_for(table, {"lockstep status RUN [--json]", "Tells how the job in a run's folder stands.",
                                       "lockstep status runs/a"}));
  }
  std::vector<std::string> options;
  std::vector<std::string> folders;
  for (const std::string& word : arguments) (word.starts_with('-') ? options : folders).push_back(word);
  const auto fail = [&](const std::string& message) {
    const Outcome outcome = failed_outcome({FailureKind::input, message}, 0);
    say(outcome.message);
    if (json) print_line(json_line(outcome.result));
    return outcome.exit_code();
  };
  try {
    parse_arguments(table, options);
    if (folders.size() != 1) refuse("name one run's folder, as in: lockstep status runs/a");
    const Json status = read_run_status(folders.front());
    return print_once(json ? json_line(status) : describe(status));
  } catch (const Error& error) {
    return fail(error.what());
  } catch (const Json::exception& error) {
    return fail(fmt::format("the files in {} are damaged: {}", printable(folders.front()), error.what()));
  }
}

}  // namespace lockstep
