#include <fmt/ranges.h>

#include "cli/usage.h"

namespace sluice::cli {
namespace {

constexpr std::string_view kOpening = R"(.TH SLUICE 1 "" "sluice )" SLUICE_VERSION R"(" "User Commands"
.ad l
.nh
.SH NAME
sluice \- run and serve hybrid-attention mixture-of-experts language models
.SH SYNOPSIS
.B sluice
.I COMMAND
.RI [ ARGUMENTS ]
.br
.B sluice
.BR \-\-help " | " \-\-version
.SH DESCRIPTION
.I MODEL
is a folder of safetensors or MLX files, a GGUF file, or a name on the Hugging Face hub, which is downloaded once.
A
.I SIZE
is a number of bytes, or has a unit: 20G and 20GiB are binary, and 20GB is decimal.
Results go to standard output, and progress and messages to standard error.
.SH COMMANDS
)";

constexpr std::string_view kClosing = R"(.SH "EXIT STATUS"
0 when done, 1 on failure, and 2 for wrong usage. launch has its agent's status.
.SH ENVIRONMENT
.TP
.BR HF_HOME ", " HF_HUB_CACHE ", " HF_TOKEN ", " HF_ENDPOINT ", " HF_HUB_OFFLINE
As for the hub's Python client.
.TP
.B SLUICE_API_KEY
In place of
.BR \-\-api\-key .
.TP
.B XDG_CACHE_HOME
In place of
.IR \(ti/.cache .
.TP
.B XDG_CONFIG_HOME
In place of
.IR \(ti/.config .
.SH FILES
.TP
.I \(ti/.config/sluice/models.json
The names and settings of models, for serve and launch.
.TP
.I \(ti/.cache/huggingface/hub
Downloaded models.
.TP
.I \(ti/.cache/sluice
The saved state of prompts, encrypted so that only someone who has a prompt can read it. It may be emptied at any time.
.SH EXAMPLES
.nf
sluice run HuggingFaceTB/SmolLM2\-135M\-Instruct \-p "Hello!"
sluice serve model.gguf \-\-port 8080
sluice launch claude model.gguf
.fi
.SH "SEE ALSO"
The whole manual is in
.I share/doc/sluice
under the prefix of the installation, such as
.IR /usr .
)";

std::string roff(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    escaped += c == '-'    ? "\\-"
               : c == '\\' ? "\\e"
               : c == '\'' ? "\\(aq"
               : c == '~'  ? "\\(ti"
                           : std::string(1, c);
  }
  return escaped;
}

// Formats a flag's heading, such as "-p, --prompt TEXT".
std::string heading_of(const Usage::Flag& flag) {
  const std::string names = roff(fmt::to_string(fmt::join(flag.names, ", ")));
  const bool lists = !flag.choices.empty() && flag.value != "TYPE";
  const std::string value = roff(lists ? fmt::to_string(fmt::join(flag.choices, "|")) : flag.value);
  return fmt::format("\\fB{}{}\\fI{}\\fR", names, names.empty() || value.empty() ? "" : " ", value);
}

std::string section_of(const Usage& command) {
  std::string synopsis = "sluice " + roff(command.name);
  std::string flags;
  for (const Usage::Flag& flag : command.flags) {
    if (!flag.names.empty() && flag.names.back() == "--help") continue;
    if (flag.is_required) synopsis += " " + heading_of(flag);
    flags += fmt::format(".TP\n{}\n\\&{}{}\n", heading_of(flag), roff(flag.help),
                         flag.fallback.empty() ? "" : "; by default " + roff(flag.fallback));
  }
  return fmt::format(".SS \"{}\"\n{}.\n{}", synopsis, roff(command.help), flags);
}

}  // namespace

std::string man_page(const Usage& program) {
  std::string page(kOpening);
  for (const Usage& command : program.commands) page += section_of(command);
  return page.append(kClosing);
}

}  // namespace sluice::cli
