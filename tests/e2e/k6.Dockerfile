# Stands in for grafana/k6 on a node without a registry. The context is the folder of conda-forge's k6, which needs
# the system's loader and nothing else.
FROM localhost/python-base:local AS base
RUN mkdir /loader && cp --parents --dereference /lib*/ld-linux* /loader

FROM scratch
COPY --from=base /loader /
COPY k6 /k6
ENTRYPOINT ["/k6"]
