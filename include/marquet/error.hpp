#pragma once

#include <stdexcept>
#include <string>

#define MARQUET_API __attribute__((visibility("default")))

namespace marquet {

// The base of all that Marquet throws, std::bad_alloc aside. The message names the node, tensor or file.
class MARQUET_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The file or graph breaks its format's rules, or can't be read.
class MARQUET_API InvalidModel : public Error {
 public:
  using Error::Error;
};

// The model is valid, but Marquet or the chosen backends can't run it as asked.
class MARQUET_API Unsupported : public Error {
 public:
  using Error::Error;
};

// A tensor or an option from the caller doesn't fit the model.
class MARQUET_API InvalidInput : public Error {
 public:
  using Error::Error;
};

class MARQUET_API LimitExceeded : public Error {
 public:
  using Error::Error;
};

class MARQUET_API Cancelled : public Error {
 public:
  using Error::Error;
};

// A backend or its device failed, or a plugin can't be loaded.
class MARQUET_API BackendError : public Error {
 public:
  using Error::Error;
};

}  // namespace marquet
