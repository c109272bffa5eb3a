#include "core/trace.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <thread>

#include "core/json.hpp"

namespace lockstep {
namespace {

std::vector<Json> events_of(const Trace& trace, const std::string& kind, std::string_view host = "a") {
  std::vector<Json> events;
  for (const Json& event : Json::parse(fmt::format("[{}]", trace.to_events(3, host)))) {
    if (event.at("ph").get<std::string>() == kind) events.push_back(event);
  }
  return events;
}

TEST(Trace, GivesSpansInMicrosecondsOnTheirTracks) {
  Trace trace(10);
  const double start = now_seconds();
  trace.add(Track::compute, "first", start, start + 0.25);
  trace.add(Track::waiting, "second", start + 0.25, start + 1);
  const std::vector<Json> spans = events_of(trace, "X");
  ASSERT_EQ(spans.size(), 2U);
  EXPECT_NEAR(spans[0].at("dur").get<double>(), 250'000, 0.01);
  EXPECT_NEAR(spans[0].at("ts").get<double>() + spans[0].at("dur").get<double>(), spans[1].at("ts").get<double>(),
              1e-5);
  EXPECT_EQ(spans[1].at("pid").get<int>(), 3);
  EXPECT_EQ(spans[1].at("tid").get<int>(), static_cast<int>(Track::waiting));
}

TEST(Trace, KeepsAnyNameAsText) {
  Trace trace(1);
  {
    const TracedSpan span(&trace, Track::compute, "reading \"a\\{}\"\n\xff");
  }
  EXPECT_EQ(events_of(trace, "X").at(0).at("name").get<std::string>(), "reading \"a\\{}\"\n\uFFFD");
  EXPECT_EQ(events_of(trace, "M", "\"b").at(0).at("args").at("name").get<std::string>(), "rank 3 on \"b");
}

TEST(Trace, TakesSpansFromSeveralThreadsUntilItIsFull) {
  Trace trace(1500);
  const auto add = [&](std::string_view name) {
    for (int i = 0; i < 500; ++i) trace.add(Track::communication, name, 0, 1);
  };
  const auto add_on_two_threads = [&] {
    const std::jthread other(add, "other");
    add("own");
  };
  add_on_two_threads();
  EXPECT_FALSE(trace.is_full());
  EXPECT_EQ(events_of(trace, "X").size(), 1000U);
  add_on_two_threads();
  EXPECT_TRUE(trace.is_full());
  EXPECT_EQ(events_of(trace, "X").size(), 1500U);
}

}  // namespace
}  // namespace lockstep
