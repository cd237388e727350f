// Marks, limits and refusals. What templates print is judged by transformers, in tests/acceptance/test_templates.py.

#include "text/jinja/template.h"

#include <gmock/gmock.h>
#include <pthread.h>
#include <rapidcheck.h>

namespace caravan::jinja {
namespace {

using testing::HasSubstr;

constexpr Limits kSmall{.steps = 200'000, .string_bytes = 1 << 16, .memory_bytes = 1 << 22};

// `u` is the caller's text.
MarkedText render(const std::string& source, const std::string& user = "", const Limits& limits = {}) {
  const auto variables = Dict::make();
  variables->set("u", Value::supplied(user));
  return Template(source).render(*variables, 1'720'000'000, limits);
}

// The caller's text appears «like this».
std::string show(const std::string& source, const std::string& user) {
  MarkedText result = render(source, user);
  for (auto range = result.supplied.rbegin(); range != result.supplied.rend(); ++range) {
    result.text.insert(range->end, "»").insert(range->begin, "«");
  }
  return result.text;
}

std::string failure(const std::string& source, const Limits& limits = {}) {
  try {
    return "rendered " + render(source, "", limits).text;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string times(int count, const std::string& text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

#ifdef __SANITIZE_ADDRESS__
constexpr size_t kStackBytes = size_t{8} << 20;  // its frames are several times larger
#else
constexpr size_t kStackBytes = size_t{512} << 10;  // what macOS gives to threads
#endif

void on_small_stack(void (*body)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto start = [](void* function) -> void* {
    (*static_cast<void (**)()>(function))();
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, static_cast<void*>(&body)), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Marks, FollowTheirBytes) {
  EXPECT_EQ(show("<{{ 'a' + u ~ u }}>", "x"), "<a«xx»>");
  EXPECT_EQ(show("{{ ('ab' + u)[1:3] }} {{ (u + 'a')[::-1] }}", "é世"), "b«é» a«世é»");
  EXPECT_EQ(show("{{ ('a' + u).split(',') | join('|') }}", "x,y"), "a«x»|«y»");
  EXPECT_EQ(show("{{ (u + 'a ').strip() }}", " x"), "«x»a");
  EXPECT_EQ(show("{{ u.replace('y', '<T>') }} {{ 'a?' | replace('?', u) }}", "xyz"), "«x»<T>«z» a«xyz»");
  EXPECT_EQ(show("{{ {u: [u, 'a']} | tojson }}", "x\""), R"({"«x\"»": ["«x\"»", "a"]})");
  EXPECT_EQ(show("{{ [u] }} {{ (u + 'a') | upper }}", "ß\n"), "['«ß\\n»'] «SS\n»A");
  EXPECT_EQ(show("{{ '<{:>2}>'.format(u) }} {{ '<%s>' % u }}", "x"), "< «x»> <«x»>");
  EXPECT_EQ(show("{{ u.format('a') }} {{ strftime_now(u + '%Y') }}", "x{}"), "«x»a «x{}»2024");
  EXPECT_EQ(show("{% macro f(a) %}<{{ a }}>{% endmacro %}{% set b %}{{ f(u) }}{% endset %}{{ b }}", "x"), "<«x»>");
  EXPECT_EQ(show("{% for c in u %}{{ c }}.{% endfor %}{{ u | indent(1) }}", "x\ny"), "«x».«\n».«y».«x»\n «y»");
}

TEST(Marks, SeparateTheCallersLettersFromTheTemplatesAfterAnyOperations) {
  // The caller writes only x and y, and the template only a and b. No operation here spells another of the four.
  const std::vector<std::string> operations = {"s + 'a'",
                                               "'b' ~ s ~ u",
                                               "s[1:]",
                                               "s[::-1]",
                                               "s[:-1] * 2",
                                               "s.split('x') | join('a')",
                                               "s | upper",
                                               "s.rsplit('a', 1)[0]",
                                               "s.strip('ay ')",
                                               "s | title",
                                               "s.replace('y', 'ab')",
                                               "s.replace('a', u)",
                                               "[s] | tojson",
                                               "{u: s} | string",
                                               "'a{}b'.format(s)",
                                               "'a%3sb' % s",
                                               "s | sort | join",
                                               "s.partition('x') | reverse | join",
                                               "u.join(s[:3])",
                                               "s.center(9, 'b') | trim"};
  EXPECT_TRUE(rc::check([&] {
    const auto user = *rc::gen::container<std::string>(6, rc::gen::elementOf(std::string("xy \"")));
    std::string source = "{% set s = 'a' + u + 'b' %}";
    for (int i = 0; i < 5; ++i) source += "{% set s = " + *rc::gen::elementOf(operations) + " %}";
    const MarkedText result = render(source + "{{ s }}", user);
    std::vector<bool> marked(result.text.size());
    for (const ByteRange& range : result.supplied) {
      for (size_t i = range.begin; i < range.end; ++i) marked.at(i) = true;
    }
    for (size_t i = 0; i < marked.size(); ++i) {
      RC_ASSERT(std::string_view(marked[i] ? "abAB" : "xyXY").find(result.text[i]) == std::string_view::npos);
    }
  }));
}

TEST(Refusals, NameWhatIsOutsideTheSubset) {
  const std::pair<const char*, const char*> cases[] = {
      {"{% extends 'a' %}", "the tag 'extends'"},
      {"{% for a in [] recursive %}{% endfor %}", "'recursive'"},
      {"{{ [] | groupby('a') }}", "the filter 'groupby'"},
      {"{{ 1 is filter }}", "the test 'filter'"},
      {"{{ 'a'.encode() }}", "the method 'encode'"},
      {"{{ lipsum() }}", "the function 'lipsum'"},
      {"{{ range(*[1]) }}", "unpacking arguments"},
      {"{{ range(1) }}", "printing a range"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ '%c' % 60 }}", "the format '%c'"},
      {"\n\n{{ 1 +\n}}", "line 4: expected an expression"},
      {"{% break %}", "outside a loop"},
      {"{% set n = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set n.f = f %}{% endwith %}{{ n.f() }}",
       "calling 'f' after"},
  };
  for (const auto& [source, cause] : cases) EXPECT_THAT(failure(source), HasSubstr(cause)) << source;
}

TEST(TemplateLimits, StopWork) {
  const std::string grow = "{% set n = namespace(a='x', b='x') %}{% for i in range(99) %}";
  EXPECT_THAT(failure("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}", kSmall),
              HasSubstr("200000 steps"));
  EXPECT_THAT(
      failure(grow + "{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}", kSmall),
      HasSubstr("steps"));
  EXPECT_THAT(failure("{{ 'a' * 9999 + 'b' in 'a' * 50000 }}", kSmall), HasSubstr("steps"));
  EXPECT_THAT(failure(grow + "{% set n.a = n.a + n.a %}{% endfor %}", kSmall), HasSubstr("longer than 65536 bytes"));
  EXPECT_THAT(failure("{% for i in range(9999) %}0123456789{% endfor %}", kSmall), HasSubstr("longer than"));
  EXPECT_THAT(failure("{{ 'ab' * 9223372036854775807 }}"), HasSubstr("longer than"));
  EXPECT_THAT(failure("{{ [1] * 9223372036854775807 }}", kSmall), HasSubstr("memory"));
  EXPECT_THAT(failure("{{ range(100001) | length }}"), HasSubstr("100000 items"));
  EXPECT_THAT(failure(std::string(kMaxSourceBytes + 1, 'a')), HasSubstr("the limit is 1048576"));
}

TEST(TemplateLimits, StopNestingWithinASmallStack) {
  on_small_stack([] {
    const std::string loop = "{% set n = namespace(a=1) %}{% for i in range(9999) %}";
    const std::string deep_value =
        "{% set n = namespace(a=1) %}{% for i in range(290) %}{% set n.a = {1: n.a} %}{% endfor %}";
    for (const std::string& source : {
             "{{ " + times(9999, "(") + "1" + times(9999, ")") + " }}",
             "{{ " + times(9999, "not ") + "1 }}",
             "{{ " + times(9999, "-") + "1 }}",
             "{{ 1" + times(9999, " + 1") + " }}",
             "{{ 1" + times(9999, " is eq [1") + times(9999, "]") + " }}",
             "{{ " + times(9999, "1 if 0 else ") + "1 }}",
             times(9999, "{% if 1 %}"),
             std::string("{% macro f() %}{% for a in [1] if f() %}{% endfor %}{% endmacro %}{{ f() }}"),
             std::string("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"),
             deep_value + "{% macro f(i) %}{% set a = n.a | tojson if i > 125 %}{{ f(i + 1) }}{% endmacro %}{{ f(0) }}",
             loop + "{% set n.a = [n.a] %}{% endfor %}",
             loop + "{% set n.a = {1: n.a}.get %}{% endfor %}",
         }) {
      EXPECT_THAT(failure(source), HasSubstr("nest more than")) << source.substr(0, 80);
    }
    EXPECT_EQ(failure(loop + "{% set n.a = namespace(a=n.a, n=n) %}{% endfor %}chain"), "rendered chain");
  });
}

TEST(MutatedTemplates, RenderOrFailWithAnError) {
  const std::vector<std::string> seeds = {
      "{% macro f ( a , b = 2 ) %} {{ a ~ b ~ varargs }} {{ f ( a - 1 ) if a > 0 }} {% endmacro %} {{ f ( 3 ) }}",
      R"({% set n = namespace ( a = [ ] ) %} {% for c in u if c != 'b' %} {% set n.a = n.a + [ loop.last ] %}
{% if loop.index > 3 %} {% break %} {% endif %} {% endfor %} {{ n.a | tojson ( indent = 2 ) }})",
      "{{ u . split ( 'é' , 1 ) [ 0 ] [ 1 : 9 : 2 ] . center ( 9 ) . replace ( '' , u ) | indent ( 2 ) | title }}",
      "{{ '%5.2f%s' % ( 1.5 , u ) }} {{ '{0:>4}{a!r}' . format ( 7 // 2 ** 2 , a = u ) }} {% raw %} {% endraw %}",
      "{{ { 'a' : 1 , 'b' : 2 } | dictsort | map ( 'last' ) | select ( 'odd' ) | sort | join ( u * 2 ) | int }}",
      "{# c #} {% set s | trim %} {{ 2.5 | round ( 1 ) }} {% endset %} {{ strftime_now ( s ~ '%Y' ) }}"};
  const std::vector<std::string> words = {"{{",
                                          "}}",
                                          "{%",
                                          "-%}",
                                          "(",
                                          ")",
                                          "[ ]",
                                          "{ }",
                                          "'",
                                          "\\",
                                          "''",
                                          "'%'",
                                          "'{'",
                                          "u",
                                          "n",
                                          "f",
                                          "loop",
                                          "none",
                                          "nothing",
                                          "0",
                                          "-1",
                                          "1e308",
                                          "*",
                                          "**",
                                          "%",
                                          "|",
                                          ",",
                                          "\xff",
                                          "\x80",
                                          "9223372036854775807",
                                          "(-9223372036854775807-1)",
                                          "range(99999)"};
  for (const std::string& seed : seeds) ASSERT_THAT(failure(seed), testing::StartsWith("rendered"));

  int rendered = 0;
  EXPECT_TRUE(rc::check([&] {
    const auto below = [](size_t count) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, count)); };
    for (int round = 0; round < 50; ++round) {
      std::string source = seeds[below(seeds.size())];
      for (size_t edits = 1 + below(2); edits > 0; --edits) {
        const size_t at = below(source.size());
        const size_t word = source.rfind(' ', at) + 1;
        if (below(4) == 0) {
          source[at] = static_cast<char>(below(256));
        } else {
          source.replace(word, source.find(' ', word) - word, words[below(words.size())]);
        }
      }
      MarkedText result;
      try {
        result = render(source, "aéb\x80 世\n\xf0", kSmall);
        ++rendered;
      } catch (const Error&) {
        continue;
      }
      size_t end = 0;
      for (const ByteRange& range : result.supplied) {
        RC_ASSERT(std::exchange(end, range.end) <= range.begin && range.begin < range.end);
      }
      RC_ASSERT(end <= result.text.size());
    }
  }));
  EXPECT_GT(rendered, 100) << "the mutations must reach past the parser";
}

}  // namespace
}  // namespace caravan::jinja
