// Renders each line of standard input, {"template": ..., "variables": [{...}, ...]}, and prints a line for it: for each
// set of variables, {"text": ...} or {"refusal": ...}.

#include <iostream>

#include "jinja/template.hpp"
#include "lockstep/error.hpp"

int main() {
  using namespace lockstep;
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = Json::parse(line);
    Json results = Json::array();
    for (const Json& variables : request["variables"]) {
      try {
        const jinja::Template parsed(request["template"].get<std::string>(), "the template");
        results.push_back({{"text", parsed.render(jinja::Value::from_json(variables).entries(), 0).text}});
      } catch (const Error& error) {
        results.push_back({{"refusal", error.what()}});
      }
    }
    std::cout << json_line(results) << '\n';
  }
}
