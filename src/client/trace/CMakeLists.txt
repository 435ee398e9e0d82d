target_sources(farspan_client PRIVATE file.cpp gauge.cpp lines.cpp meter.cpp traced_link.cpp
                                      tracer.cpp)
