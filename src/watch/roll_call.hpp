#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/request.hpp"

namespace lockstep {

/// Texts that ranks exchange through their launcher. It works before MPI starts, and when MPI cannot connect.
class RollCall {
 public:
  virtual ~RollCall() = default;

  virtual int rank() const = 0;

  /// Where the launcher put each rank, whether or not it ever started. A name is empty if unknown.
  virtual const std::vector<std::string>& hosts() const = 0;

  /// Offers this rank's `text`, which has no zero bytes. The request finishes when all ranks have offered theirs.
  /// One round at a time, each with a new `topic`.
  virtual Request offer(const std::string& topic, const std::string& text) = 0;

  /// All ranks' texts, once the request has finished.
  virtual std::vector<std::string> collect(const std::string& topic) = 0;

  /// Has `found` called, on another thread, if that rank has offered its text or as soon as it does. Any thread may
  /// call this, and it never blocks. While one such question about a rank is open, others are dropped.
  virtual void ask(int rank, const std::string& topic, std::function<void(const std::string& text)> found) = 0;
};

}  // namespace lockstep
