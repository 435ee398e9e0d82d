#pragma once

#include "pool/fixture.hpp"

namespace farspan::test {

using Status = KeyResult::Status;
using Keys = std::vector<std::string>;

/// On every transport.
class Stores : public EveryTransport {
 protected:
  static Keys keys(const std::string& prefix, std::size_t count) {
    Keys all;
    for (std::size_t i = 0; i < count; ++i) all.push_back(prefix + std::to_string(i));
    return all;
  }
  static std::vector<std::string_view> views(const Keys& all) { return {all.begin(), all.end()}; }
  static Bytes value_of(const std::string& key, std::size_t size) {
    return random_bytes(size, std::hash<std::string>()(key));
  }

  static std::vector<KeyResult> put_all(Store& store, const Keys& all, std::size_t size,
                                        const TransferOptions& options = {}) {
    std::vector<Bytes> values;
    std::vector<PutItem> items;
    for (const std::string& key : all)
      items.push_back({key, {values.emplace_back(value_of(key, size))}});
    return store.put(items, options).wait();
  }

  /// Checks the bytes of each hit.
  static std::vector<KeyResult> get_all(Store& store, const Keys& all, std::size_t size,
                                        const TransferOptions& options = {}) {
    std::vector<Bytes> values;
    std::vector<GetItem> items;
    for (const std::string& key : all) items.push_back({key, {values.emplace_back(size)}});
    std::vector<KeyResult> results = store.get(items, options).wait();
    for (std::size_t i = 0; i < all.size(); ++i)
      EXPECT_TRUE(!results[i].ok() || same(values[i], value_of(all[i], size))) << all[i];
    return results;
  }

  static std::size_t count(const std::vector<KeyResult>& results, Status status) {
    return std::count_if(results.begin(), results.end(),
                         [status](const KeyResult& each) { return each.status == status; });
  }
  static std::size_t present(Store& store, const Keys& all) {
    return count(store.exists(views(all)).wait(), Status::hit);
  }

  static ::testing::AssertionResult has_failed(const KeyResult& result, ErrorCode code,
                                               std::string_view text) {
    return throws(code, text, [&] {
      if (result.status == Status::failed) throw Error(result.error.value());
    });
  }
};

/// For what does not depend on the transport.
using StoresOnTcp = Stores;

inline constexpr std::string_view kStoreMemfd = "farspan-store";

}  // namespace farspan::test
