/* An NVTX tool that appends each range's start and end to the file RECORDER_FILE. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

static nvtxDomainHandle_t create_domain(const char* name) { return (nvtxDomainHandle_t)name; }

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
  FILE* file = fopen(getenv("RECORDER_FILE"), "a");
  fprintf(file, "0 +%s:%s %lu\n", (const char*)domain, range->message.ascii,
          (unsigned long)range->payload.ullValue);
  return fclose(file);
}

static int pop(nvtxDomainHandle_t domain) {
  FILE* file = fopen(getenv("RECORDER_FILE"), "a");
  fprintf(file, "0 -%s\n", (const char*)domain);
  return fclose(file);
}

/* NOLINTNEXTLINE(readability-identifier-naming): the name is NVTX's. */
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const NvtxExportTableCallbacks* callbacks = get_table(NVTX_ETID_CALLBACKS);
  NvtxFunctionTable table = NULL;
  unsigned size = 0;
  if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size)) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
  *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
  return 1;
}
