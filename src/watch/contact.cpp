#include "watch/contact.hpp"

#include <iomanip>
#include <set>
#include <sstream>

namespace lockstep {

std::vector<int> first_ranks_of_hosts(std::span<const Contact> contacts) {
  std::set<std::string_view> hosts;
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(contacts); ++rank) {
    if (hosts.insert(contacts[rank].place.host).second) ranks.push_back(rank);
  }
  return ranks;
}

std::string to_text(const Contact& contact) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << std::quoted(contact.place.host) << ' ' << contact.pid << ' ' << contact.port << ' ' << contact.token[0] << ' '
       << contact.token[1] << ' ' << contact.tcp_port;
  for (const Interface& one : contact.place.interfaces)
    text << ' ' << one.name << ' ' << one.address << ' ' << one.mask;
  return text.str();
}

std::optional<Contact> parse_contact(const std::string& text) {
  std::istringstream words(text);
  words.imbue(std::locale::classic());
  Contact contact;
  words >> std::quoted(contact.place.host) >> contact.pid >> contact.port >> contact.token[0] >> contact.token[1] >>
      contact.tcp_port;
  if (!words) return {};
  for (Interface one; words >> one.name >> one.address >> one.mask;) contact.place.interfaces.push_back(one);
  return contact;
}

}  // namespace lockstep
