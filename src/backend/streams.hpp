#pragma once

#include <memory>
#include <string>

#include "core/device_gauge.hpp"
#include "core/request.hpp"

namespace lockstep {

/// A queue of work on a device. Work on different streams runs in any order, unless `follow` says otherwise.
class Stream {
 public:
  virtual ~Stream() = default;

  /// For a library that enqueues work of its own: a `cudaStream_t`.
  virtual void* native() = 0;

  /// This stream's later work waits for another stream's fence. The host does not wait.
  virtual void follow(Request fence) = 0;

  /// Finishes when all earlier work has.
  virtual Request fence() = 0;
};

/// What a back end that defers its work shows to a transport.
class Streams {
 public:
  virtual ~Streams() = default;

  /// The one on which the back end's calls run.
  virtual Stream& compute() = 0;

  /// A second stream, for work that overlaps the compute stream's.
  virtual Stream& side() = 0;

  /// Equal on ranks of a host that share a device, or have MIG instances of one.
  virtual std::string bus_id() const = 0;

  /// Shows the compute stream's progress. It may be null.
  virtual std::shared_ptr<const DeviceGauge> gauge() { return nullptr; }

  /// Work that repeats is no longer replayed as a graph, and a line says why.
  virtual void drop_graphs(std::string_view /*reason*/) {}
};

}  // namespace lockstep
