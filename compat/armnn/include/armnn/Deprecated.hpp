// Nothing is deprecated here, but applications use these on their own declarations.
#pragma once

#define ARMNN_NO_DEPRECATE_WARN_BEGIN \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wdeprecated-declarations\"")
#define ARMNN_NO_DEPRECATE_WARN_END _Pragma("GCC diagnostic pop")
#define ARMNN_SUPPRESS_DEPRECATE_WARNING(statement) \
  ARMNN_NO_DEPRECATE_WARN_BEGIN statement;          \
  ARMNN_NO_DEPRECATE_WARN_END
#define ARMNN_SUPRESS_DEPRECATE_WARNING ARMNN_SUPPRESS_DEPRECATE_WARNING

#define ARMNN_DEPRECATED [[deprecated]]
#define ARMNN_DEPRECATED_MSG(text) [[deprecated(text)]]
#define ARMNN_DEPRECATED_MSG_REMOVAL_DATE(text, release) [[deprecated(text " It goes in " #release ".")]]
#define ARMNN_DEPRECATED_MSG_CHANGE_DATE(text, release) [[deprecated(text " It changes in " #release ".")]]
#define ARMNN_DEPRECATED_ENUM ARMNN_DEPRECATED
#define ARMNN_DEPRECATED_ENUM_MSG ARMNN_DEPRECATED_MSG
