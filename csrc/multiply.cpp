#include "multiply.h"

namespace fastops {

SHARED_PANELS(template)

}  // namespace fastops
