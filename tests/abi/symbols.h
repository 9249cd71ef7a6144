#pragma once

namespace tutti::abi_test {

// NCCL 2.32.3 exports each of these as ncclX and pncclX.
// clang-format off
inline constexpr const char* kNcclSymbols[] = {
    "AllGather", "AllGatherConfig", "AllReduce", "AllReduceConfig", "AlltoAll", "AlltoAllConfig",
    "Bcast", "Broadcast", "BroadcastConfig", "CommAbort", "CommCount", "CommCuDevice",
    "CommDeregister", "CommDestroy", "CommFinalize", "CommGetAsyncError", "CommGetUniqueId",
    "CommGrow", "CommInitAll", "CommInitRank", "CommInitRankConfig", "CommInitRankScalable",
    "CommMemStats", "CommQueryProperties", "CommRegister", "CommResume", "CommRevoke", "CommShrink",
    "CommSplit", "CommSuspend", "CommUserRank", "CommWindowDeregister", "CommWindowRegister",
    "DevCommCreate", "DevCommDestroy", "Gather", "GatherConfig", "GetCftDeviceLeInfo",
    "GetErrorString", "GetLastError", "GetLsaDevicePointer", "GetLsaMultimemDevicePointer",
    "GetMultimemDeviceLeInfo", "GetMultimemDevicePointer", "GetPeerDeviceLeInfo",
    "GetPeerDevicePointer", "GetUniqueId", "GetVersion", "GinBarrierCreateRequirement",
    "GinInboxA2ACreateRequirement", "GinOutboxCreateRequirement", "GroupEnd", "GroupSimulateEnd",
    "GroupStart", "LLA2ACalcSlots", "LLA2ACreateRequirement", "LsaBarrierCreateRequirement",
    "MemAlloc", "MemFree", "ParamBind", "ParamDumpAll", "ParamGet", "ParamGetAllParameterKeys",
    "ParamGetI16", "ParamGetI32", "ParamGetI64", "ParamGetI8", "ParamGetParameter", "ParamGetStr",
    "ParamGetU16", "ParamGetU32", "ParamGetU64", "ParamGetU8", "PutSignal", "Recv",
    "RedOpCreatePreMulSum", "RedOpDestroy", "Reduce", "ReduceConfig", "ReduceScatter",
    "ReduceScatterConfig", "ResetDebugInit", "Scatter", "ScatterConfig", "Send", "SetEncryption",
    "Signal", "TeamCft", "TeamCftMultimem", "TeamLsa", "TeamRail", "TeamRankToLsa",
    "TeamRankToWorld", "TeamWorld", "WaitSignal", "WinGetUserPtr",};

inline constexpr const char* kTuttiSymbols[] = {
    "GetVersion", "GetDefaultKind", "CommKind", "CommInitRank", "CommInitAll", "MemAlloc",
    "AllGatherv", "ReduceScatterv", "AlltoAllv", "Barrier", "StreamCreate", "StreamDestroy",
    "StreamSynchronize", "StreamQuery", "StreamAddCallback", "CommGetFailedRanks", "CommSynchronize",
    "GetThreadError", "CommSetTimeout", "CommSetInterruptCheck", "CommPostNote", "CommTakeNote",
    "CommInitFromEnv", "CommGetStatistics", "CommSetName", "CommNoteOverlap",
    "MessageSend", "MessageRecv", "MessageWait", "MessageCancel",};
// clang-format on

}  // namespace tutti::abi_test
