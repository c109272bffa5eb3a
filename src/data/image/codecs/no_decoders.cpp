#include "core/error.hpp"
#include "data/image/picture.hpp"

namespace lockstep {

Picture decode_picture(std::string_view /*file*/, const std::string& name, Decode /*what*/, PixelRules /*rules*/) {
  refuse(
      "cannot decode {}: this lockstep was built without image files. Install libjpeg-dev, libpng-dev, "
      "libwebp-dev, libgif-dev and libexif-dev, and build it again",
      name);
}

}  // namespace lockstep
