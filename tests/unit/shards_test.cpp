#include "data/shards.hpp"

#include <gmock/gmock.h>

#include <random>
#include <utility>

#include "core/tfrecord.hpp"
#include "data/batch_plan.hpp"
#include "data/open_dataset.hpp"
#include "data/scan.hpp"
#include "data/source_files.hpp"
#include "data/tfrecord/example.pb.h"
#include "support/files.hpp"

namespace lockstep {
namespace {

TEST(Shards, GiveEveryRowOnceAndFillEveryBatchInProportion) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<std::uint64_t> sizes(2 + random() % 9);
    for (std::uint64_t& size : sizes) size = random() % (1U << random() % 10);
    ++sizes[random() % sizes.size()];
    const Shards shards(sizes);
    const std::size_t batch_size = 1 + random() % 70;
    std::vector<std::size_t> filled(ceil_div(shards.total_rows(), batch_size));
    for (std::size_t shard = 0; shard < sizes.size(); ++shard) {
      const BatchPlan plan(shards, shard, batch_size, seed, /*shuffle=*/true);
      std::vector<int> visits(sizes[shard]);
      for (std::size_t step = 0; step < filled.size(); ++step) {
        const Batch batch = plan.batch(step + plan.steps_per_epoch());
        const Shards::Draw draw = plan.part(batch, {shard, shard + 1}, sizes.size());
        ASSERT_EQ(draw.before, std::exchange(filled[step], filled[step] + draw.places.size()));
        ASSERT_LE(draw.places.size(), plan.max_rows_in(1, sizes.size()));
        ASSERT_NEAR(static_cast<double>(draw.places.size()),
                    static_cast<double>(batch.places.size() * sizes[shard]) / static_cast<double>(plan.rows()), 4);
        std::vector<RowId> ids(draw.places.size());
        plan.row_ids(batch.epoch, draw.places, ids);
        for (const RowId id : ids) ++visits.at(id);
      }
      ASSERT_THAT(visits, testing::Each(1));
    }
    filled.pop_back();
    ASSERT_THAT(filled, testing::Each(batch_size));
  }
}

TEST(Shards, ThatNoRankReadsAreFoundByTheirNumbers) {
  const ScratchFolder folder;
  for (const char* const name : {"7-0.csv", "7-1.csv", "7-2.csv", "7-01.csv", "7-1.old.csv", "7-all.csv"}) {
    std::ofstream(folder / name).put('x');
  }
  EXPECT_THAT(shards_left_unread(folder / "7-{rank}.csv", 2),
              testing::ElementsAre((folder / "7-01.csv").string(), (folder / "7-2.csv").string()));
}

// An Example with the floats "x" and the integer "label".
std::string example_of(const std::vector<float>& x, std::int64_t label) {
  tf::Example example;
  const auto add = [&](const char* name) {
    tf::NamedFeature& entry = *example.mutable_features()->add_entries();
    entry.set_name(name);
    return entry.mutable_feature();
  };
  add("x")->mutable_floats()->mutable_values()->Add(x.begin(), x.end());
  add("label")->mutable_integers()->add_values(label);
  return example.SerializeAsString();
}

std::vector<float> read_records(const std::string& bytes) {
  const ScratchFolder folder;
  std::ofstream(folder / "a.tfrecord", std::ios::binary) << bytes;
  RecordingMonitor monitor;
  MemoryBudget memory(1e9);
  std::vector<float> all;
  scan_features(*open_dataset({folder / "a.tfrecord"}, memory, monitor), monitor,
                [&](RowId, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); });
  return all;
}

TEST(TfRecord, ReadsWhatWasWrittenAndRefusesAnyDamage) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const RandomKey key{seed};
    std::vector<float> expected;
    std::string file;
    std::string example;
    for (std::uint64_t row = 0; row <= seed % 4; ++row) {
      std::vector<float> x(1 + seed % 7);
      for (std::size_t i = 0; i < x.size(); ++i) x[i] = key.fork(row).uniform(i);
      expected.insert(expected.end(), x.begin(), x.end());
      example = example_of(x, -static_cast<std::int64_t>(row));
      file += frame_record(example);
    }
    ASSERT_EQ(read_records(seed % 2 == 0 ? file : gzipped(file)), expected);
    if (const std::string damaged = mutated(file, file.size(), key); damaged != file) {
      ASSERT_TRUE(refuses_naming("a.tfrecord", [&] { read_records(damaged); })) << seed;
    }
    ASSERT_TRUE(refuses_naming("cut short", [&] { read_records(file.substr(0, file.size() - 1 - seed % 20)); }));
    refuses_naming("a.tfrecord", [&] { read_records(file + frame_record(mutated(example, example.size(), key))); });
  }
}

}  // namespace
}  // namespace lockstep
