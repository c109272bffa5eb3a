// What every `Collective` must do. A transport joins by adding a line to `on_the_cpu` or `on_a_gpu`.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>

#include "cluster/gather.hpp"
#include "cluster/runtime.hpp"
#include "comm/known_answer.hpp"
#include "comm/shm_collective.hpp"
#include "core/hash.hpp"
#include "engine/engine.hpp"
#include "mpi/test_job.hpp"
#include "support/deferred_backend.hpp"

namespace lockstep {
namespace {

struct Factory {
  const char* name;
  ComputeOptions options;
  bool deferred = false;
};

// Once the stand-in is loaded, it is what its name stands for in this process.
Engine make_engine(const Factory& factory) {
  if (factory.deferred && factory.options.collective == Transport::nccl) {
    EXPECT_NE(dlopen(STAND_IN_NCCL, RTLD_NOW), nullptr) << dlerror();
  }
  return {test_job(), factory.options, factory.deferred ? make_deferred_backend() : nullptr};
}

// A process has one NCCL, so it tests either the real one or the stand-in.
bool wants_gpu() { return std::getenv("LOCKSTEP_TEST_GPU") != nullptr; }

std::vector<Factory> on_the_cpu() {
  std::vector<Factory> factories{{"mpi", {Device::cpu, Transport::mpi, 1}},
                                 {"shm", {Device::cpu, Transport::shm, 1}},
                                 {"shm_on_two_threads", {Device::cpu, Transport::shm, 2}},
                                 {"staged", {Device::cpu, Transport::mpi, 1}, true}};
  if (!wants_gpu() && !std::string_view(STAND_IN_NCCL).empty()) {
    factories.push_back({"stand_in_nccl", {Device::cpu, Transport::nccl, 1}, true});
  }
  return factories;
}

std::vector<Factory> on_a_gpu() {
  if (!wants_gpu()) return {};
  return {{"staged", {Device::cuda, Transport::mpi, 1}}, {"nccl", {Device::cuda, Transport::nccl, 1}}};
}

void PrintTo(const Factory& factory, std::ostream* out) { *out << factory.name; }

using Bytes = std::span<std::byte>;
constexpr std::byte kUntouched{0xff};

class Conformance : public testing::TestWithParam<Factory> {
 protected:
  // The buffers may be a device's, so the host reaches them through the back end.
  void write(Bytes target, const Backend::Writer& writer) { backend_->upload(target, writer); }

  std::vector<std::byte> read(Bytes source) {
    const Buffer copy = backend_->allocate_readback(source.size());
    backend_->download(copy.as<std::byte>(), source);
    job_.runtime().wait(backend_->fence());
    return {copy.as<std::byte>().begin(), copy.as<std::byte>().end()};
  }

  void expect_known_answer(DataType type, ReduceOp op, std::size_t count, bool in_place) {
    SCOPED_TRACE(testing::Message() << count << " of " << kDataTypeNames[static_cast<int>(type)] << ", "
                                    << kReduceOpNames[static_cast<int>(op)] << (in_place ? ", in place" : ""));
    // The elements lie between margins, which show a stray write and take the start off a cache line's boundary.
    const std::size_t margin = 3 * size_of(type);
    const std::size_t bytes = count * size_of(type);
    const Buffer buffer = collective_->allocate(2 * bytes + 3 * margin);
    const Bytes all = buffer.as<std::byte>();
    const Bytes target = all.subspan(margin, bytes);
    const Bytes source = in_place ? target : all.subspan(bytes + 2 * margin, bytes);
    const KnownAnswer known(type, op, job_.rank(), job_.size());
    write(all, [](Bytes host) { std::ranges::fill(host, kUntouched); });
    write(source, [&](Bytes host) { known.fill(host); });
    const std::vector<std::byte> before = read(all);

    collective_->await(collective_->all_reduce({source.data(), target.data(), count, type, op}, "a known answer"));

    std::vector<std::byte> after = read(all);
    EXPECT_EQ(known.count_wrong(std::span(after).subspan(margin, bytes)), 0);
    std::memcpy(&after[margin], &before[margin], bytes);
    EXPECT_EQ(std::memcmp(after.data(), before.data(), after.size()), 0) << "a write outside the target";
  }

  Job& job_ = test_job();
  Engine engine_ = make_engine(GetParam());
  Backend* backend_ = &engine_.backend();
  Collective* collective_ = &engine_.collective();
};

TEST_P(Conformance, AllocatesZeroedMemory) {
  for (const std::size_t bytes : {0, 1, 4099, 4099}) {
    const Buffer buffer = collective_->allocate(bytes);
    EXPECT_EQ(read(buffer.as<std::byte>()), std::vector<std::byte>(bytes));
    write(buffer.as<std::byte>(), [](Bytes host) { std::ranges::fill(host, kUntouched); });
  }
}

TEST_P(Conformance, ReducesEveryTypeByEveryOperation) {
  for (std::size_t type = 0; type < kDataTypeNames.size(); ++type) {
    for (std::size_t op = 0; op < kReduceOpNames.size(); ++op) {
      for (const std::size_t count : {0, 1, 2, 7, 4099}) {
        for (const bool in_place : {false, true}) {
          expect_known_answer(static_cast<DataType>(type), static_cast<ReduceOp>(op), count, in_place);
        }
      }
    }
  }
}

TEST_P(Conformance, StartedSumsFinishBesideOtherCollectives) {
  const KnownAnswer known(DataType::float32, ReduceOp::sum, job_.rank(), job_.size());
  std::vector<Buffer> buffers;
  for (const std::size_t floats : {1, 21, 4099, (2 << 20) + 13}) {
    buffers.push_back(collective_->allocate(floats * sizeof(float)));
    write(buffers.back().as<std::byte>(), [&](Bytes host) { known.fill(host); });
  }
  std::vector<Request> requests;
  for (const Buffer& buffer : buffers) {
    requests.push_back(collective_->start_sum(buffer.floats(), "a started sum"));
    if (requests.size() == 2) job_.barrier("a barrier between sums");
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    collective_->await(requests[i]);
    EXPECT_EQ(known.count_wrong(read(buffers[i].as<std::byte>())), 0) << i;
  }
}

TEST_P(Conformance, ReducesMoreThan8MiB) {
  for (std::size_t i = 0; i < kDataTypeNames.size(); ++i) {
    const auto type = static_cast<DataType>(i);
    const auto op = static_cast<ReduceOp>(i % kReduceOpNames.size());  // Each comes once in place, and once not.
    expect_known_answer(type, op, (8 << 20) / size_of(type) + 13, i % 2 == 0);
  }
}

TEST_P(Conformance, GivesAllRanksTheSameBitsWhereOrderMatters) {
  for (const std::size_t count : {1, 7, 4099, 262'147}) {
    const Buffer buffer = collective_->allocate(count * sizeof(float));
    const RandomKey key = RandomKey{count}.fork(job_.rank());
    write(buffer.as<std::byte>(), [&](Bytes host) {
      auto* const values = reinterpret_cast<float*>(host.data());
      for (std::size_t i = 0; i < count; ++i) values[i] = 1 / (key.uniform(i) - 0.51F);
    });
    collective_->await(collective_->all_reduce(sum_in_place(buffer.floats()), "a rounded sum"));
    const std::uint64_t hash = hash_bytes(read(buffer.as<std::byte>()), 0);
    EXPECT_EQ(all_gather_value(job_, hash, "the hashes"), std::vector(job_.size(), hash)) << count;
  }
}

TEST_P(Conformance, KeepsCallsInOrderWhileRanksAreDelayed) {
  constexpr std::size_t kCount = 1031;
  const Buffer buffer = collective_->allocate(3 * kCount * sizeof(float));
  const auto part = [&](std::size_t index) { return buffer.floats().subspan(index * kCount, kCount); };
  const KnownAnswer known(DataType::float32, ReduceOp::sum, job_.rank(), job_.size());
  std::mt19937 random(job_.rank());
  const auto dawdle = [&] {
    if (random() % 3 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
  };
  for (std::size_t round = 0; round < 50; ++round) {
    write(std::as_writable_bytes(part(0)), [&](Bytes host) { known.fill(host, round); });
    dawdle();
    // The second call reads the result of the first, and awaiting it covers both.
    collective_->all_reduce({part(0).data(), part(1).data(), kCount}, "the first of two");
    dawdle();
    const Request last = collective_->all_reduce(
        {part(1).data(), part(2).data(), kCount, DataType::float32, ReduceOp::max}, "the second");
    dawdle();
    collective_->await(last);
    for (const std::size_t index : {1, 2}) {
      EXPECT_EQ(known.count_wrong(read(std::as_writable_bytes(part(index))), round), 0) << "round " << round;
    }
  }
}

TEST_P(Conformance, ReducesTheBackendsOwnMemoryOnSomeRanksOrAll) {
  for (const std::size_t count : {1, 4099, 1'000'003}) {
    const Buffer placed = collective_->allocate(2 * count * sizeof(float));
    const Buffer plain = backend_->allocate(2 * count * sizeof(float));
    const KnownAnswer known(DataType::float32, ReduceOp::sum, job_.rank(), job_.size());
    for (int turn = 0; turn < 8; ++turn) {
      const int choice = turn + (turn < 4 ? 0 : job_.rank());
      const Bytes source = (choice & 1 ? placed : plain).as<std::byte>().first(count * sizeof(float));
      const Bytes target = (choice & 2 ? placed : plain).as<std::byte>().last(count * sizeof(float));
      write(source, [&](Bytes host) { known.fill(host, turn); });
      collective_->await(collective_->all_reduce({source.data(), target.data(), count}, "a known answer"));
      EXPECT_EQ(known.count_wrong(read(target), turn), 0) << count << " in turn " << turn;
    }
  }
}

TEST_P(Conformance, ScattersAndGathersEveryPartWhileRanksAreDelayed) {
  std::vector<Range> runs{{0, 0}};
  for (const std::size_t count : {1UL, 2UL, 17UL, 4099UL, 100'003UL, std::min(collective_->max_floats(), 1UL << 19)})
    runs.push_back({runs.back().end, runs.back().end + count});
  runs.erase(runs.begin());
  const std::size_t bytes = runs.back().end * sizeof(float);
  const Collective::ShardedBuffers buffers = collective_->allocate_sharded(bytes, bytes);
  const Buffer share = backend_->allocate(bytes);
  const KnownAnswer known(DataType::float32, ReduceOp::sum, job_.rank(), job_.size());
  std::mt19937 random(job_.rank());
  const auto dawdle = [&] {
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 3 == 0 ? random() % 2000 : 0));
  };

  for (std::size_t round = 0; round < 4; ++round) {
    write(buffers.addends.as<std::byte>(), [&](Bytes host) { known.fill(host, round); });
    Request last;
    for (const Range run : runs) {
      dawdle();
      last = collective_->reduce_scatter(slice(buffers.addends.floats(), run), "a scatter");
    }
    collective_->await(collective_->end_reads(last));

    const bool is_in_place = round % 2 == 0;
    if (is_in_place) job_.barrier("the last read");
    for (const Range run : runs) {
      const Range own = collective_->own_part(run);
      const std::span<float> part = slice(is_in_place ? buffers.gathered.floats() : share.floats(), own);
      dawdle();
      backend_->copy(part, buffers.addends.floats().data() + own.begin);
      last = collective_->all_gather(slice(buffers.gathered.floats(), run), is_in_place ? nullptr : part.data(),
                                     "a gather");
    }
    collective_->await(last);
    dawdle();
    EXPECT_EQ(known.count_wrong(read(buffers.gathered.as<std::byte>()), round), 0) << "round " << round;
  }
}

INSTANTIATE_TEST_SUITE_P(Transports, Conformance, testing::ValuesIn(on_the_cpu()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(RealGpu, Conformance, testing::ValuesIn(on_a_gpu()), testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep
