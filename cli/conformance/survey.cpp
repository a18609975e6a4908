#include "conformance/survey.hpp"

#include <algorithm>

#include "conformance/subject.hpp"
#include "diagnostics.hpp"
#include "text.hpp"

namespace marquet::cli::conformance {
namespace {

constexpr int64_t kMultiples[] = {1, 4, 8, 16, 32};
constexpr Concessions kAllConcessions{.batch_of_one = true, .channel_multiple = 32, .equal_scales = true};

std::string name_of(const Family& family, const std::string& detail, const Form& form) {
  std::vector<std::string> words{dtype_name(form.dtype), layout_name(form, family.layouts),
                                 rounding_name(form), family.has_weights ? weights_name(form) : ""};
  std::erase(words, "");
  return formatted("{}, {} ({})", family.name, detail, join(words, ", "));
}

Case case_of(const Family& family, const Pattern& pattern, const Form& form) {
  return {.name = name_of(family, pattern.name, form),
          .build =
              [&pattern](Trial& trial) {
                Layers layers(trial);
                return pattern.build(layers).symbol;
              },
          .effort = pattern.effort,
          .form = form,
          .twist = pattern.twist};
}

bool accepts(const Audit& audit, const Family& family, const Form& form) {
  for (const Pattern& probe : std::span(family.patterns).first(Family::kProbes)) {
    for (const Concessions& concessions : {Concessions{}, kAllConcessions}) {
      const Trial trial =
          build_trial(case_of(family, probe, form), {.form = form, .concessions = concessions});
      if (audit.refusal(trial.builder).empty()) return true;
    }
  }
  return false;
}

bool suits(const Pattern& pattern, const Form& form) {
  if (pattern.coverage == Coverage::kByteVariants || pattern.coverage == Coverage::kByteTypes)
    return dtype_size(form.dtype) == 1;
  if (pattern.twist == Twist::kInputZeroPoint || pattern.twist == Twist::kOutputZeroPoint)
    return form.is_quantized() && !form.symmetric;
  const bool twists_a_scale = pattern.twist == Twist::kInputScale || pattern.twist == Twist::kOutputScale ||
                              pattern.twist == Twist::kWeightScales;
  return form.is_quantized() || !twists_a_scale;
}

// Whether one of two forms can stand in for the other.
bool are_alike(const Form& a, const Form& b, Coverage coverage) {
  if (a.dtype != b.dtype) return false;
  if (coverage == Coverage::kTypes || coverage == Coverage::kByteTypes) return true;
  if (coverage == Coverage::kTypesAndLayouts) return a.channels_last == b.channels_last;
  return a.rounding == b.rounding && a.weights == b.weights;
}

std::vector<Case> cases_of(const Finding& finding, bool every_form) {
  std::vector<Case> cases;
  const std::vector<Pattern>& patterns = finding.family->patterns;
  for (size_t turn = 0; turn < patterns.size(); ++turn) {
    const Pattern& pattern = patterns[turn];
    for (const Form& form : finding.forms) {
      std::vector<const Form*> peers;
      for (const Form& other : finding.forms) {
        if (are_alike(form, other, pattern.coverage)) peers.push_back(&other);
      }
      const bool has_turn =
          peers[turn % peers.size()] == &form && !(pattern.is_exotic && form.is_quantized());
      if (suits(pattern, form) && (every_form || has_turn))
        cases.push_back(case_of(*finding.family, pattern, form));
    }
  }
  return cases;
}

// Drops each concession that the backend can do without.
Json limits_of(const Finding& finding, const Options& options, const Announce& announce) {
  const Family& family = *finding.family;
  // Only a quantised form can show a limit on scales.
  const auto quantized = std::ranges::find_if(finding.forms, &Form::is_quantized);
  const Form& form = quantized == finding.forms.end() ? finding.forms[0] : *quantized;
  for (const Pattern& pattern : std::span(family.patterns).first(Family::kProbes)) {
    Case probe = case_of(family, pattern, form);
    probe.enclosed = finding.cases[0].enclosed;
    const auto takes = [&](const Concessions& concessions, Setting setting = Setting::kPlain) {
      announce(probe.name);
      return Subject(probe, concessions, setting, options).takes_part();
    };
    Concessions limits;
    if (!takes(limits)) {
      limits = kAllConcessions;
      if (!takes(limits)) continue;
      for (bool* concession : {&limits.batch_of_one, &limits.equal_scales}) {
        *concession = false;
        *concession = !takes(limits);
      }
      for (const int64_t multiple : kMultiples) {
        limits.channel_multiple = multiple;
        if (multiple == kAllConcessions.channel_multiple || takes(limits)) break;
      }
    }
    return Json::object({{"batch_of_one", limits.batch_of_one},
                         {"channel_multiple", limits.channel_multiple},
                         {"equal_scales", limits.equal_scales},
                         {"constant_weights", family.has_weights && !takes(limits, Setting::kSwapped)}});
  }
  return {};
}

// An empty model shows whether the backend exists, takes its options and is available.
void start_backend(Options options) {
  options.backends.resize(1);
  Builder nothing;
  nothing.output("y", nothing.input("x", DType::kFloat32, {1}));
  Model::build(nothing, options);
}

}  // namespace

Survey find_forms(const std::vector<Family>& families, bool every_form, const Options& options,
                  Isolation& isolation) {
  Survey survey;
  std::vector<std::pair<size_t, Form>> offers{{}};  // The first task only starts the backend.
  for (const Family& family : families) {
    for (const Form& form : all_forms(family.has_weights, family.layouts))
      offers.emplace_back(survey.findings.size(), form);
    survey.findings.push_back({.family = &family});
  }
  std::optional<Audit> audit;
  const auto offer = [&](size_t index, const Announce&) -> Json {
    if (index == 0) start_backend(options);
    if (!audit) audit.emplace(options);
    if (index == 0) return audit->is_reachable();
    auto [family, form] = offers[index];
    if (accepts(*audit, families[family], form)) return "as it is";
    form.symmetric = true;
    return form.is_quantized() && accepts(*audit, families[family], form) ? "symmetric" : Json();
  };
  isolation.run(offers.size(), offer, [&](size_t index, const Outcome& outcome) {
    if (index == 0 && !outcome.failure.empty()) throw Error(outcome.failure);
    if (index == 0) {
      survey.needs_neighbours = !outcome.value.is_true();
      return true;
    }
    auto [family, form] = offers[index];
    if (!outcome.failure.empty())
      survey.failures.emplace_back(name_of(families[family], "an offer", form), outcome.failure);
    form.symmetric |= outcome.value.text() == "symmetric";
    if (!outcome.value.is_null()) survey.findings[family].forms.push_back(form);
    return !outcome.hung;
  });
  for (Finding& finding : survey.findings) {
    finding.cases = cases_of(finding, every_form);
    for (Case& tried : finding.cases) tried.enclosed = survey.needs_neighbours;
  }
  return survey;
}

void find_limits(Survey& survey, const Options& options, const Deadline& deadline, Isolation& isolation) {
  std::vector<Finding*> findings;
  for (Finding& finding : survey.findings) {
    if (!finding.cases.empty()) findings.push_back(&finding);
  }
  // A failure here comes again in the family's first cases, which report it.
  isolation.run(
      findings.size(),
      [&](size_t index, const Announce& announce) {
        return deadline.has_passed() ? Json() : limits_of(*findings[index], options, announce);
      },
      [&](size_t index, const Outcome& outcome) {
        Finding& finding = *findings[index];
        const Json& found = outcome.value;
        if (found.is_null()) return !outcome.hung;
        finding.limits = {.batch_of_one = found["batch_of_one"].is_true(),
                          .channel_multiple = found["channel_multiple"].integer(),
                          .equal_scales = found["equal_scales"].is_true()};
        finding.needs_constant_weights = found["constant_weights"].is_true();
        for (Case& tried : finding.cases) tried.limits = finding.limits;
        return true;
      });
}

}  // namespace marquet::cli::conformance
