#pragma once

#include <gmock/gmock.h>

#include <numeric>

#include "data/open_dataset.hpp"
#include "support/files.hpp"

namespace lockstep {

class Tables : public testing::Test {
 protected:
  void read(std::string_view text, DataSource source = {}) {
    const std::string path = folder.write("t.csv", text);
    if (source.data.empty()) source.data = path;
    MemoryBudget memory(1e9);
    data = open_dataset(source, memory, monitor);
    std::vector<RowId> ids(data->rows());
    std::iota(ids.begin(), ids.end(), 0);
    features.resize(ids.size() * data->schema().features);
    labels.resize(ids.size() * data->schema().label_columns);
    data->gather(ids, features);
    data->gather_labels(ids, labels);
  }

  void refuses(std::string_view text, std::string_view words, const DataSource& source = {}) {
    expect_refusal([&] { read(text, source); }, words);
  }

  ScratchFolder folder;
  RecordingMonitor monitor;
  std::unique_ptr<Dataset> data;
  std::vector<float> features;
  std::vector<double> labels;
};

}  // namespace lockstep
