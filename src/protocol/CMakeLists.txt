farspan_layer(protocol
  SOURCES encoding.cpp records.cpp stores.cpp values.cpp
  USES farspan_base farspan_codec
  PRIVATE nlohmann_json::nlohmann_json)
