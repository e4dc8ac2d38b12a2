// Stands in for the header of llama-server's web page, which the source archive leaves out.
#pragma once

#include <string>
#include <vector>

struct llama_ui_asset {
    std::string name;
};

inline std::vector<llama_ui_asset> llama_ui_get_assets() { return {}; }
