#include "daemon/pool/resizer.hpp"

#include <strings.h>

#include <cerrno>

#include "daemon/memory/numa.hpp"

namespace pinmem::pool {
namespace {

// The pools that a name, a page size or "" stands for.
Result<std::vector<config::Pool>> select(const std::vector<config::Pool>& pools,
                                         const std::string& which) {
    const auto page_size = parse_amount(which);
    std::vector<config::Pool> chosen;
    std::string names;
    for (const config::Pool& pool : pools) {
        names += concat(names.empty() ? "" : ", ", pool.name());
        if (which.empty() || strcasecmp(which.c_str(), pool.name().c_str()) == 0 ||
            (page_size && *page_size == Amount{pool.page_size})) {
            chosen.push_back(pool);
        }
    }
    if (chosen.empty()) {
        return fail(ENOENT, "there is no pool ", quote(which), " (there are: ", names, ")");
    }
    if (std::ranges::count(chosen, chosen[0].page_size, &config::Pool::page_size) !=
        std::ssize(chosen)) {
        return fail(EINVAL, "say which pool or page size to resize (there are: ", names, ")");
    }
    return chosen;
}

Status set_sizes(std::vector<config::Pool> pools, const std::string& text,
                 std::map<std::string, uint64_t>& sizes) {
    const auto amount = parse_amount(text);
    if (!amount) return amount.error();
    uint64_t ram = 0;
    for (const config::Pool& pool : pools) ram += memory::node_ram(pool.node);
    if (Status status = config::share_out(*amount, ram, pools); !status) return status;
    for (const config::Pool& pool : pools) sizes[pool.name()] = pool.bytes;
    return {};
}

Error needs_restart(std::string_view what) {
    return fail(EINVAL, what,
                " cannot change in a reload (restart pinmemd, which harms no client)");
}

}  // namespace

void Resizer::enqueue(Command command, Done done) {
    commands_.emplace_back(std::move(command), std::move(done));
    if (commands_.size() == 1) run_next();
}

void Resizer::run_next() {
    const Command command = commands_.front().first;
    command([this](Status status) {
        const Done done = std::move(commands_.front().second);
        commands_.pop_front();
        if (!commands_.empty()) run_next();
        done(std::move(status));
    });
}

void Resizer::set_pool_size(const std::string& pool, const std::optional<std::string>& amount,
                            Done done) {
    enqueue(
        [this, pool, amount](Done finish) {
            Settings settings = settings_.get();
            if (pool.empty() && !amount) {
                settings.pool_sizes.clear();
                return apply(settings, std::move(finish));
            }
            const auto pools = select(settings.file.pools, pool);
            if (!pools) return finish(pools.error());
            for (const config::Pool& each : *pools) settings.pool_sizes.erase(each.name());
            const Status status =
                amount ? set_sizes(*pools, *amount, settings.pool_sizes) : Status{};
            if (!status) return finish(status);
            apply(settings, std::move(finish));
        },
        std::move(done));
}

void Resizer::set_cuda(bool enabled, Done done) {
    enqueue(
        [this, enabled](Done finish) {
            Settings settings = settings_.get();
            settings.cuda_enabled = enabled;
            apply(settings, std::move(finish));
        },
        std::move(done));
}

void Resizer::reload(Done done) {
    enqueue(
        [this](Done finish) {
            reading_.run([path = settings_.get().file.files.at(
                              0)] { return config::load(path, memory::this_machine()); },
                         [this, finish = std::move(finish)](Result<config::Config> config) {
                             if (!config) return finish(config.error());
                             Settings settings = settings_.get();
                             settings.file = std::move(*config);
                             std::erase_if(settings.pool_sizes, [&](const auto& size) {
                                 return !select(settings.file.pools, size.first);
                             });
                             apply(settings, finish);
                         });
        },
        [done = std::move(done)](Status status) {
            if (status) {
                log::info("reloaded the configuration");
            } else {
                log::error("the reload failed, and nothing changed: {}", status.error().message);
            }
            done(std::move(status));
        });
}

Result<std::vector<Resizer::Change>> Resizer::plan(const Settings& settings) {
    if (settings.file.event_loop != settings_.get().file.event_loop)
        return needs_restart("event_loop");
    if (settings.file.workers != settings_.get().file.workers) return needs_restart("workers");
    if (const Status fits = settings.check_free_ram(); !fits) return fits.error();
    if (const Status fits = settings_.check_guarantees(settings); !fits) return fits.error();

    std::vector<Change> changes;
    for (const config::Pool& pool : settings.pools()) {
        Change& change = changes.emplace_back(Change{.pool = pool, .growth = pool.bytes});
        for (core::PoolId id = 0; id < pools_.size(); ++id) {
            const PoolSource& old = pools_.source(id);
            if (old.leftover || old.supply->pool() != pool.name()) continue;
            change.id = id;
            change.old_target = pools_.books()[id].target();
            // An empty pool looks for the best backing afresh.
            if (pools_.books()[id].capacity() == 0) continue;
            if (pool.backing && pool.backing != old.supply->material().backing) {
                return needs_restart(concat("the backing of pool ", pool.name()));
            }
            change.source = {old.supply, 0, old.fallback};
            change.growth = excess_over(pool.bytes, pools_.books()[id].capacity());
        }
    }
    return changes;
}

Status Resizer::grow(std::vector<Change>& changes, memory::KernelPools& kernel) {
    for (auto it = changes.begin(); it != changes.end(); ++it) {
        const config::Pool& pool = it->pool;
        Status status;
        if (!it->source.supply) {
            auto source = memory::open_source(pool, kernel);
            if (source) it->source = std::move(*source);
            if (!source) status = source.error();
            if (source && it->source.reserved < it->growth)
                status = fail(ENOMEM, it->source.fallback);
        } else if (it->growth > 0) {
            const auto [reserved, shortfall] = it->source.supply->grow(it->growth, 0);
            it->source.reserved = reserved;
            if (reserved < it->growth)
                status = fail(ENOMEM, "pool ", pool.name(), " cannot grow: ", shortfall);
        }
        if (status) continue;
        for (const Change& made : std::span(changes.begin(), it + 1)) {
            if (made.source.supply) made.source.supply->shrink(made.growth, made.source.reserved);
        }
        return status;
    }
    return {};
}

// Starting the driver can fail, so it comes first. Stopping it comes last.
void Resizer::apply(const Settings& settings, Done done) {
    if (const auto changes = plan(settings); !changes) return done(changes.error());
    const auto finish = [this, done = std::move(done)](const Status& status) {
        const config::CudaMode mode = cuda_mode_of(settings_.get());
        if (status && mode != config::CudaMode::kOff) return done(status);
        registrar_.set_mode(mode,
                            [done, status](const Status& set) { done(status ? set : status); });
    };
    if (cuda_mode_of(settings) == config::CudaMode::kOff) return resize(settings, finish);
    registrar_.set_mode(cuda_mode_of(settings), [this, settings, finish](const Status& started) {
        started ? resize(settings, finish) : finish(started);
    });
}

void Resizer::resize(const Settings& settings, Done done) {
    auto changes = plan(settings);
    if (!changes) return done(changes.error());
    // A shrink that still waits for leases must not go on below the new size meanwhile.
    for (const Change& change : *changes) {
        if (!change.id) continue;
        const uint64_t kept = std::min(change.pool.bytes, pools_.books()[*change.id].capacity());
        if (kept > change.old_target) pools_.books().set_target(*change.id, kept);
    }
    resizing_.run(
        [this, grown = *changes]() mutable -> Result<std::vector<Change>> {
            if (const Status status = grow(grown, kernel_); !status) return status.error();
            return grown;
        },
        [this, settings, planned = *changes, done = std::move(done)](auto grown) {
            if (grown) {
                commit(settings, *grown);
                return done({});
            }
            for (const Change& change : planned) {
                if (change.id) pools_.books().set_target(*change.id, change.old_target);
            }
            done(grown.error());
        });
}

void Resizer::commit(Settings settings, std::vector<Change>& changes) {
    std::map<core::PoolId, uint64_t> targets;  // a pool that is no longer configured gets 0
    for (Change& change : changes) {
        const core::PoolId id =
            pools_.put(change.id, {change.pool, change.source.supply, change.source.fallback});
        pools_.books()[id].add(change.growth, 0);
        targets[id] = change.pool.bytes;
        if (change.pool.bytes != change.old_target) pools_.announce(id);
    }
    for (core::PoolId id = 0; id < pools_.size(); ++id) pools_.books().set_target(id, targets[id]);
    settings_.set(std::move(settings));
    extents_.follow_cuda();
}

}  // namespace pinmem::pool
