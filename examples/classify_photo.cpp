// Names what a photo shows, with a quantised TFLite classifier such as MobileNet.
//
//   classify_photo MODEL.tflite PHOTO.jpg LABELS.txt
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <marquet/marquet.hpp>
#include <numeric>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace {

// RGB bytes, from the nearest pixel of the photo as it is stored. libjpeg reports a bad file, and exits.
std::vector<uint8_t> read_photo(const std::string& path, int64_t height, int64_t width) {
  FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) throw std::runtime_error(path + " can't be opened");
  jpeg_error_mgr errors{};
  jpeg_decompress_struct photo{};
  photo.err = jpeg_std_error(&errors);
  jpeg_create_decompress(&photo);
  jpeg_stdio_src(&photo, file);
  jpeg_read_header(&photo, TRUE);
  photo.out_color_space = JCS_RGB;
  jpeg_start_decompress(&photo);

  std::vector<uint8_t> row(photo.output_width * 3);
  std::vector<uint8_t> pixels;
  for (int64_t y = 0; y < height; ++y) {
    uint8_t* start = row.data();
    while (photo.output_scanline <= y * photo.output_height / height) jpeg_read_scanlines(&photo, &start, 1);
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* pixel = start + x * photo.output_width / width * 3;
      pixels.insert(pixels.end(), pixel, pixel + 3);
    }
  }
  jpeg_destroy_decompress(&photo);
  std::fclose(file);
  if (errors.num_warnings > 0) throw std::runtime_error(path + " is damaged");
  return pixels;
}

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: classify_photo MODEL.tflite PHOTO.jpg LABELS.txt");
  const auto model = marquet::Model::load(argv[1]);
  const marquet::TensorInfo& input = model.inputs().at(0);
  const int64_t height = input.shape.at(1);
  const int64_t width = input.shape.at(2);
  const std::vector<uint8_t> pixels = read_photo(argv[2], height, width);

  const marquet::Outputs outputs =
      model.run({{input.name, marquet::TensorView(pixels, {1, height, width, 3})}});

  const std::span<const uint8_t> scores = outputs[0].data<uint8_t>();
  const marquet::Quantization& scaling = model.outputs()[0].quantization;
  const std::vector<std::string> labels = read_lines(argv[3]);
  if (labels.size() != scores.size()) throw std::runtime_error("the labels file needs one line per class");
  std::vector<size_t> classes(scores.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::stable_sort(classes.begin(), classes.end(), [&](size_t a, size_t b) { return scores[a] > scores[b]; });
  classes.resize(std::min<size_t>(classes.size(), 3));
  for (const size_t best : classes) {
    std::printf("%.3f  %s\n", (scores[best] - scaling.zero_points.at(0)) * scaling.scales.at(0),
                labels[best].c_str());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
