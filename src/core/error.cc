#include "core/error.h"

#include "core/limits.h"

namespace lockstep {

void detail::throw_error(fmt::string_view format, fmt::format_args args) { throw Error(fmt::vformat(format, args)); }

void detail::throw_unsupported(fmt::string_view format, fmt::format_args args) {
  throw Unsupported(fmt::vformat(format, args));
}

void rethrow_with_context(std::string_view context) {
  try {
    throw;
  } catch (const Unsupported& e) {
    unsupported("{}: {}", context, e.what());
  } catch (const Error& e) {
    fail("{}: {}", context, e.what());
  } catch (const LimitError& e) {
    throw LimitError(e.limit(), fmt::format("{}: {}", context, e.what()));
  } catch (const std::bad_alloc&) {
    exceed(Limit::System, fmt::format("{}: out of memory", context));
  } catch (const std::length_error&) {
    exceed(Limit::TensorSize, fmt::format("{}: it needs more working memory than can be addressed", context));
  }
}

}  // namespace lockstep
