#pragma once

#include <functional>
#include <vector>

#include "core/clock.hpp"
#include "data/dataset.hpp"
#include "data/text/encoder.hpp"

namespace lockstep {

/// Tokenizes side by side, with an encoder for each of a source's cores.
class EncoderPool {
 public:
  EncoderPool(const DataSource& source, Monitor& monitor);

  std::size_t size() const { return encoders_.size(); }

  /// Calls `work(index, encoder)` for each index below `count`. Of several errors, it throws the one with the lowest.
  void run(std::size_t count, const std::function<void(std::size_t, Encoder&)>& work);

  /// Says every few seconds how much is `done`.
  void show_progress(const std::string& done);

 private:
  const DataSource& source_;
  Monitor& monitor_;
  std::vector<Encoder> encoders_;
  double shown_at_ = now_seconds();
};

}  // namespace lockstep
