// The token that a decoder would choose next, against the one that the oracle chooses.
#pragma once

#include "verify/subject.h"

namespace lockstep {

// The output that feeds each state, where the user has said so.
using StateNames = std::map<std::string, std::string>;

// Enters the choice of each row in the report, if the model is a decoder and `got` holds its logits. Of several runs on
// the same inputs, the gravest choice stays. It changes no verdict, and is called once the findings are complete.
// `outcome` is the referee's on the case, and `cleared` are the outputs of the run that was judged node by node.
void judge_tokens(const Case& given, const StateNames& states, Subject& subject, const Outcome& outcome,
                  const std::vector<Value>& got, const std::optional<std::vector<Value>>& cleared, Report& report);

// The choices of a copy whose logits are `got`, where those of `original` are `right`. The bounds are those of the
// output `logits` of `coarser`, the model that rounds more. A choice that they do not explain is `beyond`.
std::vector<TokenChoice> compare_tokens(const Case& original, const StateNames& states, const Value& got,
                                        const Value& right, const Case& coarser, const std::string& logits,
                                        TokenOutcome beyond);

}  // namespace lockstep
