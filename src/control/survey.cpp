#include "control/survey.h"

namespace tutti {

void arrange_layout(Session& /*session*/, Layout& layout, const Settings& /*settings*/,
                    std::string_view /*gpu_bus_id*/) {
  layout.rings.clear();
}

Tuner agree_on_tuner(Session& /*session*/, const Fabric& fabric, const Settings& settings) {
  return {fabric, settings};
}

}  // namespace tutti
