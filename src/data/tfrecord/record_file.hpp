#pragma once

#include <string>

#include "core/input_file.hpp"

namespace lockstep {

/// Reads the records of a TFRecord file, and verifies their checksums.
class RecordFile {
 public:
  /// The file may be compressed as TensorFlow's GZIP or ZLIB.
  RecordFile(const std::string& path, Monitor& monitor);

  /// False at the file's end.
  bool next(std::string& record);

  /// "train.tfrecord, record 3 (at byte 120)", of the latest.
  std::string place() const;

 private:
  InputFile file_;
  std::uint64_t records_ = 0;
  std::uint64_t start_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace lockstep
