version: v2
clean: true
inputs:
  - directory: backend/api
plugins:
  - local: protoc-gen-es
    out: extension/generated
    opt: target=ts
