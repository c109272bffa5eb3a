#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "watch/interfaces.hpp"

namespace lockstep {

/// A secret that a rank draws at random, and shares only through the launcher or MPI.
using Token = std::array<std::uint64_t, 2>;

/// How to reach a rank's watchdog.
struct Contact {
  HostInterfaces place;
  int pid = 0;
  std::uint16_t port = 0;
  Token token{};
  std::uint16_t tcp_port = 0;
};

/// Of each host, ascending.
std::vector<int> first_ranks_of_hosts(std::span<const Contact> contacts);

std::string to_text(const Contact& contact);
std::optional<Contact> parse_contact(const std::string& text);

}  // namespace lockstep
