// The steps in which applications read and write a .npy file: CreateHeaderInfo, CreateHeader, then ReadData.
// Only little-endian files are taken, and the elements stay in the file's order.
#pragma once

#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "armnn/TypesUtils.hpp"
#include "armnnUtils/CompatibleTypes.hpp"

namespace armnnNumpy {

struct HeaderInfo {
  char m_MajorVersion = 0;
  char m_MinorVersion = 0;
  uint32_t m_HeaderLen = 0;
};

struct Header {
  std::string m_HeaderString;  // Without white space.
  std::string m_DescrString;   // In its quotes.
  bool m_FortranOrder = false;
  std::vector<uint32_t> m_Shape;
};

namespace detail {

inline void need(bool holds, const std::string& fault) {
  if (!holds) throw armnn::ParseException("the .npy file " + fault);
}

// What lies between `opening` and the next `closing`.
inline std::string between(const std::string& text, const std::string& opening, const char* closing) {
  const size_t start = text.find(opening);
  const size_t end = start == std::string::npos ? start : text.find_first_of(closing, start + opening.size());
  need(end != std::string::npos, "has no " + opening + " in its header");
  return text.substr(start + opening.size(), end - start - opening.size());
}

}  // namespace detail

template <class T>
void ReadData(std::istream& file, T* elements, unsigned int count) {
  file.read(reinterpret_cast<char*>(elements), static_cast<std::streamsize>(sizeof(T) * count));
  detail::need(!file.fail(), "is cut off, or can't be read");
}

inline void CreateHeaderInfo(std::istream& file, HeaderInfo& info) {
  char start[8];
  ReadData(file, start, sizeof start);
  detail::need(std::memcmp(start, "\x93NUMPY", 6) == 0, "doesn't start as one");
  info = {start[6], start[7], 0};
  detail::need(info.m_MajorVersion >= 1 && info.m_MajorVersion <= 3, "has a version that is not known");
  ReadData(file, reinterpret_cast<char*>(&info.m_HeaderLen), info.m_MajorVersion == 1 ? 2 : 4);
}

inline void CreateHeader(std::istream& file, const HeaderInfo& info, Header& header) {
  detail::need(info.m_HeaderLen <= UINT16_MAX, "has a header that is too long");
  std::vector<char> text(info.m_HeaderLen);
  ReadData(file, text.data(), info.m_HeaderLen);
  header = {};
  for (const char letter : text) {
    if (letter != ' ' && letter != '\n') header.m_HeaderString += letter;
  }
  header.m_DescrString = detail::between(header.m_HeaderString, "'descr':", ",}");
  detail::need(header.m_DescrString.find('>') == std::string::npos, "is big-endian");
  header.m_FortranOrder = detail::between(header.m_HeaderString, "'fortran_order':", ",}") == "True";
  std::istringstream sizes(detail::between(header.m_HeaderString, "'shape':(", ")"));
  uint64_t count = 1;
  for (std::string size; std::getline(sizes, size, ',');) {
    detail::need(
        !size.empty() && size.size() < 10 && size.find_first_not_of("0123456789") == std::string::npos,
        "has a size that is no count");
    header.m_Shape.push_back(static_cast<uint32_t>(std::stoul(size)));
    count *= header.m_Shape.back();
    detail::need(count <= UINT32_MAX, "has too many elements");
  }
}

inline unsigned int getNumElements(const Header& header) {
  unsigned int count = 1;
  for (const uint32_t size : header.m_Shape) count *= size;
  return count;
}

inline std::string getNumpyDescr(armnn::DataType type) {
  using armnn::DataType;
  if (type == DataType::BFloat16) throw armnn::Exception("NumPy has no BFloat16");
  const bool is_real = type == DataType::Float32 || type == DataType::Float16;
  const char* kind = is_real ? "f" : type == DataType::Boolean ? "b" : type == DataType::QAsymmU8 ? "u" : "i";
  return kind + std::to_string(armnn::GetDataTypeSize(type));
}

// Throws for float64 too, whose elements ReadData would not convert.
inline armnn::DataType getArmNNDataType(const std::string& descr) {
  using armnn::DataType;
  for (const DataType type : {DataType::Float32, DataType::Float16, DataType::Signed64, DataType::Signed32,
                              DataType::QSymmS16, DataType::QSymmS8, DataType::QAsymmU8, DataType::Boolean}) {
    if (descr.find(getNumpyDescr(type)) != std::string::npos) return type;
  }
  throw armnn::Exception("NumPy's type " + descr + " has no DataType");
}

// Whether T holds one such element.
template <class T>
bool compareCTypes(const std::string& descr) {
  return armnnUtils::CompatibleTypes<T>(getArmNNDataType(descr));
}

template <class T>
void WriteToNumpyFile(const std::string& path, const T* elements, unsigned int count, armnn::DataType type,
                      const armnn::TensorShape& shape) {
  std::string text = "{'descr': '<" + getNumpyDescr(type) + "', 'fortran_order': False, 'shape': (";
  for (unsigned int axis = 0; axis < shape.GetNumDimensions(); ++axis)
    text += std::to_string(shape[axis]) + ",";
  text += ")}";
  // With the ten bytes before it, this header ends at 192, which leaves room for any TensorShape.
  text.resize(181, ' ');
  std::ofstream file(path, std::ios::binary);
  file.write("\x93NUMPY\1\0\xB6\0", 10) << text << '\n';
  file.write(reinterpret_cast<const char*>(elements), static_cast<std::streamsize>(sizeof(T) * count))
      .flush();
  if (!file) throw armnn::Exception(path + " can't be written");
}

}  // namespace armnnNumpy
