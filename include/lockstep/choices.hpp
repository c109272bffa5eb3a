#pragma once

// The options that take one of a few names.

#include <array>
#include <string_view>

namespace lockstep {

enum class DataFormat { automatic, csv, tsv, libsvm, tfrecord, text, jsonl, parquet };
enum class ClassWeight { none, balanced };
enum class Normalize { automatic, none, bytes, standard };
enum class Loss { automatic, ce, bce, mse };
enum class OptimizerKind { sgd, adam, adamw, ftrl };
enum class ScheduleKind { constant, cosine, linear };
enum class ProgressStyle { automatic, bar, plain };
enum class Device { automatic, cpu, cuda };
enum class Precision { fp32, bf16, tf32, bf16_mixed };
enum class Transport { automatic, mpi, shm, nccl };
enum class Decay { all, matrices };
enum class HeaderRow { automatic, yes, no };
enum class DateOrder { automatic, dmy, mdy };
enum class ClassOrder { automatic, numeric, alphabetical };
enum class ActivationCheckpointing { automatic, on, off };
enum class Sharding { automatic, none, optimizer, full };
enum class WeightType { fp32, bf16, f16 };
enum class LossOn { answers, all };

// The names on the command line and in files, in the order of each enumeration.
inline constexpr auto kFormatNames =
    std::to_array<std::string_view>({"auto", "csv", "tsv", "libsvm", "tfrecord", "text", "jsonl", "parquet"});
inline constexpr auto kClassWeightNames = std::to_array<std::string_view>({"none", "balanced"});
inline constexpr auto kNormalizeNames = std::to_array<std::string_view>({"auto", "none", "bytes", "standard"});
inline constexpr auto kLossNames = std::to_array<std::string_view>({"auto", "ce", "bce", "mse"});
inline constexpr auto kOptimizerNames = std::to_array<std::string_view>({"sgd", "adam", "adamw", "ftrl"});
inline constexpr auto kScheduleNames = std::to_array<std::string_view>({"constant", "cosine", "linear"});
inline constexpr auto kProgressNames = std::to_array<std::string_view>({"auto", "bar", "plain"});
inline constexpr auto kDeviceNames = std::to_array<std::string_view>({"auto", "cpu", "cuda"});
inline constexpr auto kPrecisionNames = std::to_array<std::string_view>({"fp32", "bf16", "tf32", "bf16-mixed"});
inline constexpr auto kTransportNames = std::to_array<std::string_view>({"auto", "mpi", "shm", "nccl"});
inline constexpr auto kDecayNames = std::to_array<std::string_view>({"all", "matrices"});
inline constexpr auto kHeaderNames = std::to_array<std::string_view>({"auto", "yes", "no"});
inline constexpr auto kDateOrderNames = std::to_array<std::string_view>({"auto", "dmy", "mdy"});
inline constexpr auto kClassOrderNames = std::to_array<std::string_view>({"auto", "numeric", "alphabetical"});
inline constexpr auto kActivationCheckpointingNames = std::to_array<std::string_view>({"auto", "on", "off"});
inline constexpr auto kShardingNames = std::to_array<std::string_view>({"auto", "none", "optimizer", "full"});
inline constexpr auto kWeightTypeNames = std::to_array<std::string_view>({"fp32", "bf16", "f16"});
inline constexpr auto kLossOnNames = std::to_array<std::string_view>({"answers", "all"});

}  // namespace lockstep
