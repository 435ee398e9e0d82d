#include <memory>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/units.hpp"
#include "cli/client.hpp"
#include "cli/commands.hpp"

namespace farspan::cli {
namespace {

struct TenantJob : Client {
  std::string name;
  TenantOptions options;
  Duration grace = 1h;
  std::uint64_t token = 0;

  void print_token(const std::string& text) const {
    try {
      print(json ? format_json({{"tenant", name}, {"token", text}}) : text + "\n");
    } catch (const Error& error) {
      fail(error.code(), "{}; the token was issued and is lost, so run `farspan tenant rotate {}`",
           error.what(), name);
    }
  }

  void print_outcome(const Pool& pool) const {
    std::vector<TenantInfo> tenants = pool.status().tenants;
    if (!name.empty()) std::erase_if(tenants, [&](const auto& each) { return each.name != name; });
    print(json ? format_json({{"tenants", tenants_json(tenants)}}) : format_tenants(tenants));
  }
};

/// `run` is given the job and its pool. `declare` adds the command's own options.
template <class Declare, class Run>
Command& add_tenant_job(Command& parent, std::string word, std::string summary, Declare declare,
                        Run run) {
  auto job = std::make_shared<TenantJob>();
  Command& command = parent.add_command(std::move(word), std::move(summary));
  declare(command, *job);
  job->declare(command);
  command.run = [job, run] {
    Pool pool = job->connect();
    run(*job, pool);
    return kFine;
  };
  return command;
}

void declare_tenant_name(Command& command, TenantJob& job) {
  command.add({.name = "NAME",
               .help = "The tenant: small letters, digits, _ and -",
               .required = true,
               .assign = text_into(job.name)});
}

void declare_tenant_limits(Command& command, TenantJob& job) {
  declare_tenant_name(command, job);
  command.add({.name = "--quota",
               .placeholder = "SIZE",
               .help =
                   "The most that its regions and stores may take, with copies and parity; 0 is "
                   "no limit, which a new tenant has",
               .assign = [&job](std::string_view text) { job.options.quota = parse_size(text); }});
  command.add({.name = "--weight",
               .placeholder = "N",
               .help = "Its share of bandwidth and of the room for stores, from 1, which a new "
                       "tenant has, to 1000",
               .assign = [&job](std::string_view text) {
                 std::uint64_t weight = 0;
                 count_into(weight)(text);
                 job.options.weight = std::min<std::uint64_t>(weight, UINT32_MAX);
               }});
}

void add_token_jobs(Command& tenant) {
  add_tenant_job(
      tenant, "rotate", "Print a new token, and let the tenant's others run out",
      [](Command& command, TenantJob& job) {
        declare_tenant_name(command, job);
        command.add({.name = "--grace",
                     .placeholder = "TIME",
                     .help = "How long the others go on working",
                     .fallback = "1h",
                     .assign = duration_into(job.grace)});
      },
      [](const TenantJob& job, Pool& pool) {
        job.print_token(pool.rotate_token(job.name, job.grace));
      })
      .details = "Running clients take the new token from their token file by themselves.";
  add_tenant_job(
      tenant, "revoke", "Revoke a tenant's tokens, and end their connections",
      [](Command& command, TenantJob& job) {
        declare_tenant_name(command, job);
        command.add({.name = "--number",
                     .placeholder = "N",
                     .help = "Only this token, as `farspan tenant list` numbers it",
                     .assign = [&job](std::string_view text) {
                       count_into(job.token)(text);
                       if (job.token == 0) fail(ErrorCode::invalid_argument, "tokens count from 1");
                     }});
      },
      [](const TenantJob& job, Pool& pool) {
        pool.revoke_token(job.name, job.token);
        job.print_outcome(pool);
      })
      .details = "Its named regions and its stores stay. `farspan tenant rotate` lets it back in.";
}

}  // namespace

void add_tenant_command(Command& parent) {
  Command& tenant = parent.add_command("tenant", "Manage tenants and their tokens");
  tenant.details = "These take the nodes' --secret-file, which makes the caller the administrator.";
  tenant.examples = {
      "farspan tenant add vision --secret-file secret --quota 2TiB --weight 3 > vision.token",
      "farspan put weights model.safetensors --token-file vision.token"};
  add_tenant_job(tenant, "add", "Add a tenant, and print its token", declare_tenant_limits,
                 [](const TenantJob& job, Pool& pool) {
                   job.print_token(pool.add_tenant(job.name, job.options));
                 })
      .details = "The token is kept nowhere else. If it is lost, rotate it.";
  add_tenant_job(
      tenant, "list", "List the tenants, their usage and their tokens", [](Command&, TenantJob&) {},
      [](const TenantJob& job, const Pool& pool) { job.print_outcome(pool); })
      .details = "With a token instead of the secret, it lists that tenant alone.";
  add_tenant_job(tenant, "set", "Change a tenant's quota or weight", declare_tenant_limits,
                 [](const TenantJob& job, Pool& pool) {
                   pool.change_tenant(job.name, job.options);
                   job.print_outcome(pool);
                 })
      .details = "A quota below what the tenant has takes nothing from its regions.";
  add_token_jobs(tenant);
}

}  // namespace farspan::cli
