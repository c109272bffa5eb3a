#pragma once

#include "lockstep/error.hpp"

namespace lockstep {

/// An error that may be only the echo of another rank's fault, as a broken connection is of a peer's death.
/// It is reported if the watchdog finds no better cause.
class EchoError : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep
