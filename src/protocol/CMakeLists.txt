farspan_layer(protocol
  SOURCES credentials.cpp encoding.cpp lookups.cpp records.cpp stores.cpp values.cpp
  USES farspan_base farspan_codec
  PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json)
