#include "commands/commands.hpp"
#include "marquet/model.hpp"
#include "terminal.hpp"

namespace marquet::cli {

int backends_command(const Arguments& arguments) {
  if (arguments.check.backend) return check_command(arguments);
  Json rows = Json::array();
  Table table("lll");
  for (const BackendInfo& info : backends(arguments.options)) {
    rows.push(Json::object({{"name", info.name}, {"available", info.available}, {"reason", info.reason}}));
    table.add({info.name, info.available ? "available" : "not available", info.reason});
  }
  arguments.json ? print_json(rows) : table.print();
  return 0;
}

}  // namespace marquet::cli
