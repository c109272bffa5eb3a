#include "doctor/link_speed.hpp"

#include <algorithm>
#include <limits>

#include "cluster/runtime.hpp"
#include "core/clock.hpp"
#include "doctor/probe_plan.hpp"

namespace lockstep {
namespace {

constexpr int kLatencyTrips = 100;
constexpr int kBandwidthTrips = 10;
constexpr int kFirstBytes = 64 << 10;
constexpr int kMaxBytes = 4 << 20;
constexpr double kSecondsEach = 0.2;
constexpr int kMoreTag = 0;
constexpr int kLastTag = 1;

/// One end of a link. One sends messages, and the other acknowledges each with an empty one.
class LinkEnd {
 public:
  LinkEnd(Runtime& runtime, int peer) : runtime_(runtime), peer_(peer), buffer_(kMaxBytes) {}

  // The best trip counts, since other work on the hosts only ever slows one down.
  Link measure(Link link) {
    round_trip(0);  // It opens the connection.
    link.latency_seconds = std::numeric_limits<double>::infinity();
    repeat(kLatencyTrips, [&] { link.latency_seconds = std::min(link.latency_seconds, round_trip(0) / 2); });
    // Messages grow, so that a slow link takes no longer than a fast one. Small ones would ride on a shaper's burst.
    int bytes = kFirstBytes / 2;
    repeat(kBandwidthTrips, [&] {
      if (bytes < kMaxBytes) link.bytes_per_second = 0;
      bytes = std::min(2 * bytes, kMaxBytes);
      link.bytes_per_second = std::max(link.bytes_per_second, bytes / round_trip(bytes));
    });
    send(0, kLastTag);
    return link;
  }

  void acknowledge() {
    while (receive() == kMoreTag) send(0, kMoreTag);
  }

 private:
  template <class Trip>
  static void repeat(int maximum, Trip trip) {
    const double end = now_seconds() + kSecondsEach;
    for (int done = 0; done == 0 || (done < maximum && now_seconds() < end); ++done) trip();
  }

  double round_trip(int bytes) {
    const double start = now_seconds();
    send(bytes, kMoreTag);
    receive();
    return now_seconds() - start;
  }

  void send(int bytes, int tag) {
    check_mpi(MPI_Send(buffer_.data(), bytes, MPI_BYTE, peer_, tag, runtime_.world()), "MPI_Send");
  }

  int receive() {
    MPI_Status status;
    check_mpi(MPI_Recv(buffer_.data(), kMaxBytes, MPI_BYTE, peer_, MPI_ANY_TAG, runtime_.world(), &status), "MPI_Recv");
    runtime_.activity().advance();
    return status.MPI_TAG;
  }

  Runtime& runtime_;
  int peer_;
  std::vector<std::byte> buffer_;
};

}  // namespace

std::vector<Link> measure_links(Job& job, std::span<const SurveyedHost> hosts) {
  job.phase("measuring the links");
  std::vector<Link> own;
  for (const std::vector<Link>& round : plan_links(static_cast<int>(hosts.size()))) {
    job.runtime().checked("timing the links", 0, [&] {
      for (const Link& link : round) {
        const int sender = hosts[link.from].ranks.front();
        const int receiver = hosts[link.to].ranks.front();
        if (job.rank() == sender) own.push_back(LinkEnd(job.runtime(), receiver).measure(link));
        if (job.rank() == receiver) LinkEnd(job.runtime(), sender).acknowledge();
      }
    });
  }
  std::vector<Link> links;
  for (const std::string& text : job.all_gather_text(pack(own), "the links' speeds")) {
    std::ranges::copy(unpack<std::vector<Link>>(text), std::back_inserter(links));
  }
  return links;
}

}  // namespace lockstep
