// Multiplies float32 by a constant scalar, and throws in the place that the option "throws" names.

#include <marquet/kit.hpp>

namespace {

namespace kit = marquet::kit;

struct Scaling : kit::Kernel {
  Scaling(const float& packed, int64_t elements, bool faulty)
      : factor(packed), count(elements), throws(faulty) {}

  void run(const kit::Frame& frame) const override {
    frame.parallel_for(count, [&](int64_t i) {
      if (throws && i == 1)
        kit::fail(MARQUET_FAULT_INVALID_INPUT, "element {} of {} is not {}", i, count, 0.5);
      kit::pointer_to<float>(frame.outputs[0])[i] = kit::pointer_to<float>(frame.inputs[0])[i] * factor;
    });
  }

  const float& factor;
  int64_t count;
  bool throws;
};

struct OnTheKit : kit::Backend {
  static constexpr const char* kName = "on_the_kit";
  static constexpr const char* kOptions[] = {"throws", "count", "flag"};

  explicit OnTheKit(const kit::Settings& settings) : place(settings.text("throws").value_or("")) {
    settings.count("count");
    settings.flag("flag");
    if (place == "create") throw std::runtime_error("no device was found");
  }

  void supports(kit::Node node) const override {
    kit::need(node.is("Mul") && node.input(1).is_constant(), "there is no kernel for {}", node->op);
  }

  void lower(kit::Lowering& lowering) override {
    lowering.for_each_open([&](kit::Node node) {
      const float& factor = lowering.packed({.constants = {node.input(1)}, .tag = "factor"}, [&] {
        if (place == "refusal") kit::refuse("the factor is too large");
        if (place == "memory") throw std::bad_alloc();
        if (place == "number") throw 7;
        return static_cast<float>(node.input(1).real());
      });
      const kit::Operand x{.value = node.input(0), .order = place == "order" ? kit::Order{0} : kit::Order{}};
      lowering.add({.name = "scale", .nodes = {node}, .inputs = {x}, .outputs = {{.value = node.output()}}},
                   std::make_unique<Scaling>(factor, node.output().count(), place == "task"));
    });
  }

  std::string place;
};

}  // namespace

const marquet_plugin* marquet_plugin_entry(const marquet_host* host) { return kit::plugin<OnTheKit>(host); }
