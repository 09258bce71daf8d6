// Stockham's self-sorting passes for lengths with small factors, and Bluestein's convolution for the others.

#include "simd/fft.h"

#include <algorithm>
#include <bit>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/fft.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef LOCKSTEP_FFT_PASS
#define LOCKSTEP_FFT_PASS
namespace lockstep::simd {
namespace {

// A butterfly costs the square of its radix. Past this one, three transforms of twice the length are cheaper.
constexpr int kLargestRadix = 31;

// Takes `from` as [radix, groups, run], and fills `to` as [groups, radix, run].
struct FftPass {
  Planes from, to;
  int radix;
  int64_t groups;
  int64_t run;
  const std::complex<double>* roots;  // Of the whole length, which is `root_step` times radix * groups.
  int64_t root_step;
};

}  // namespace
}  // namespace lockstep::simd
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The transform of kRadix values, or with 0 of an odd `radix`, in place.
template <int kRadix, class D, class V>
HWY_INLINE void butterfly(D d, const FftPass& pass, V* re, V* im) {
  const auto sum_and_difference = [](V& a, V& b) HWY_ATTR {
    const V sum = hn::Add(a, b);
    b = hn::Sub(a, b);
    a = sum;
  };
  const auto on_both = [&](int a, int b) HWY_ATTR {
    sum_and_difference(re[a], re[b]);
    sum_and_difference(im[a], im[b]);
  };
  if constexpr (kRadix == 2) {
    on_both(0, 1);
  } else if constexpr (kRadix == 4) {
    on_both(0, 2);
    on_both(1, 3);
    std::swap(re[3], im[3]);  // With the next line, times -i.
    im[3] = hn::Neg(im[3]);
    on_both(0, 1);
    on_both(2, 3);
    std::swap(re[1], re[2]);
    std::swap(im[1], im[2]);
  } else {
    // Inputs j and radix - j meet conjugate roots, so their sum takes the cosine and their difference the sine.
    const int radix = pass.radix;
    for (int j = 1; j <= radix / 2; ++j) on_both(j, radix - j);
    V out_re[kLargestRadix], out_im[kLargestRadix];
    for (int k = 0; k <= radix / 2; ++k) {
      V even_re = re[0], even_im = im[0], odd_re = hn::Zero(d), odd_im = hn::Zero(d);
      for (int j = 1, turn = k; j <= radix / 2; ++j, turn += turn + k < radix ? k : k - radix) {
        const std::complex<double> root = pass.roots[turn * pass.groups * pass.root_step];
        const V cosine = hn::Set(d, root.real()), sine = hn::Set(d, root.imag());
        even_re = hn::MulAdd(re[j], cosine, even_re);
        even_im = hn::MulAdd(im[j], cosine, even_im);
        odd_re = hn::NegMulAdd(im[radix - j], sine, odd_re);
        odd_im = hn::MulAdd(re[radix - j], sine, odd_im);
      }
      out_re[k] = hn::Add(even_re, odd_re);
      out_im[k] = hn::Add(even_im, odd_im);
      if (k == 0) continue;
      out_re[radix - k] = hn::Sub(even_re, odd_re);
      out_im[radix - k] = hn::Sub(even_im, odd_im);
    }
    std::copy_n(out_re, radix, re);
    std::copy_n(out_im, radix, im);
  }
}

// Covers the part of each run from `begin` up to `end`.
template <int kRadix, class D>
void run_pass(D d, const FftPass pass, int64_t begin, int64_t end) {
  if (begin == end) return;
  const int radix = kRadix != 0 ? kRadix : pass.radix;
  hn::Vec<D> re[kRadix != 0 ? kRadix : kLargestRadix], im[kRadix != 0 ? kRadix : kLargestRadix];
  for (int64_t group = 0; group < pass.groups; ++group) {
    for (int64_t i = begin; i < end; i += static_cast<int64_t>(hn::Lanes(d))) {
      for (int j = 0; j < radix; ++j) {
        re[j] = hn::LoadU(d, pass.from.re + (j * pass.groups + group) * pass.run + i);
        im[j] = hn::LoadU(d, pass.from.im + (j * pass.groups + group) * pass.run + i);
      }
      butterfly<kRadix>(d, pass, re, im);
      for (int k = 0; k < radix; ++k) {
        const int64_t at = (group * radix + k) * pass.run + i;
        const std::complex<double> root = pass.roots[k * group * pass.root_step];
        const auto cosine = hn::Set(d, root.real()), sine = hn::Set(d, root.imag());
        hn::StoreU(k == 0 ? re[k] : hn::NegMulAdd(im[k], sine, hn::Mul(re[k], cosine)), d, pass.to.re + at);
        hn::StoreU(k == 0 ? im[k] : hn::MulAdd(re[k], sine, hn::Mul(im[k], cosine)), d, pass.to.im + at);
      }
    }
  }
}

template <int kRadix>
void run_pass(const FftPass& pass) {
  const hn::ScalableTag<double> d;
  const int64_t whole = pass.run - pass.run % static_cast<int64_t>(hn::Lanes(d));
  run_pass<kRadix>(d, pass, 0, whole);
  run_pass<kRadix>(hn::CappedTag<double, 1>(), pass, whole, pass.run);
}

void fft_pass(const FftPass& pass) {
  pass.radix == 4 ? run_pass<4>(pass) : pass.radix == 2 ? run_pass<2>(pass) : run_pass<0>(pass);
}

}  // namespace
}  // namespace lockstep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::simd {
namespace {

HWY_EXPORT(fft_pass);

// Multiplies sample t of every signal by factors[t].
void modulate(Planes from, const std::vector<std::complex<double>>& factors, int64_t count, Planes to) {
  int64_t i = 0;
  for (const std::complex<double> factor : factors) {
    for (const int64_t end = i + count; i < end; ++i) {
      const double re = from.re[i];
      const double im = from.im[i];
      to.re[i] = re * factor.real() - im * factor.imag();
      to.im[i] = re * factor.imag() + im * factor.real();
    }
  }
}

}  // namespace

std::complex<double> root_of_unity(int64_t k, int64_t n) {
  // Whole quarter turns are taken out in integers, so that the angle left is small, and rounds little.
  const int64_t quarters = (4 * k + n / 2) / n;
  const double angle = std::numbers::pi / 2 * (static_cast<double>(4 * k - quarters * n) / static_cast<double>(n));
  const double cosine = std::cos(angle);
  const double sine = std::sin(angle);
  const std::complex<double> turned[] = {{cosine, -sine}, {-sine, -cosine}, {-cosine, sine}, {sine, cosine}};
  return turned[quarters % 4];
}

Fft::Fft(int64_t length) : length_(length) {
  int64_t rest = length;
  for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
  for (int radix = 2; radix <= kLargestRadix; ++radix) {
    for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
  }
  if (rest == 1) {
    roots_.reserve(length);
    for (int64_t k = 0; k < length; ++k) roots_.push_back(root_of_unity(k, length));
    return;
  }

  // As 2 k t = k^2 + t^2 - (k - t)^2, the transform is a convolution with the conjugate of the chirp exp(-i pi t^2 /
  // n).
  const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
  padded_ = std::make_unique<Fft>(size);
  std::vector<double> space(2 * size + padded_->scratch_size());
  const Planes filter{space.data(), space.data() + size};
  for (int64_t t = 0, square = 0; t < length; square = (square + 2 * t + 1) % (2 * length), ++t) {
    chirp_.push_back(root_of_unity(square, 2 * length));
    filter.re[t] = filter.re[(size - t) % size] = chirp_[t].real() / static_cast<double>(size);
    filter.im[t] = filter.im[(size - t) % size] = -chirp_[t].imag() / static_cast<double>(size);
  }
  padded_->transform(filter, 1, space.data() + 2 * size);
  for (int64_t k = 0; k < size; ++k) filter_.emplace_back(filter.re[k], filter.im[k]);
}

int64_t Fft::scratch_size() const { return padded_ ? 4 * padded_->length_ : 2 * length_; }

void Fft::transform(Planes data, int64_t count, double* scratch) const {
  padded_ ? transform_by_convolution(data, count, scratch) : transform_by_factors(data, count, scratch);
}

void Fft::transform_by_factors(Planes data, int64_t count, double* scratch) const {
  const int64_t size = length_ * count;
  Planes from = data;
  Planes to{scratch, scratch + size};
  int64_t done = 1;
  for (const int radix : radices_) {
    HWY_DYNAMIC_DISPATCH(fft_pass)({from, to, radix, length_ / done / radix, done * count, roots_.data(), done});
    std::swap(from, to);
    done *= radix;
  }
  if (from.re == data.re) return;
  std::copy_n(from.re, size, data.re);
  std::copy_n(from.im, size, data.im);
}

void Fft::transform_by_convolution(Planes data, int64_t count, double* scratch) const {
  const int64_t size = padded_->length_ * count;
  const Planes padded{scratch, scratch + size};
  std::fill_n(scratch, 2 * size, 0.0);
  modulate(data, chirp_, count, padded);
  padded_->transform_by_factors(padded, count, scratch + 2 * size);
  modulate(padded, filter_, count, padded);
  padded_->transform_by_factors(padded.exchanged(), count, scratch + 2 * size);
  modulate(padded, chirp_, count, data);
}

}  // namespace lockstep::simd
#endif
