# One image for every process. The base needs Python 3.11 or newer with pip, on glibc.
ARG BASE_IMAGE=python:3.13-slim

# The list is a stage of its own, so that other edits to pyproject.toml leave the dependencies cached.
# What only the local stack uses is left out.
FROM ${BASE_IMAGE} AS requirements
COPY pyproject.toml constraints.txt /source/
RUN cd /source && python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    | grep -vE '^(jgo|py-rattler|trustme)\b' >requirements.txt

FROM ${BASE_IMAGE} AS dependencies
COPY --from=requirements /source/requirements.txt /source/constraints.txt /source/
RUN python -m venv --without-pip /opt/seckill \
    && pip --python /opt/seckill/bin/python install --no-cache-dir -r /source/requirements.txt -c /source/constraints.txt \
    && echo 'seckill:x:10001:10001::/tmp:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'seckill:x:10001:' >>/etc/group

FROM dependencies
COPY . /source
RUN pip --python /opt/seckill/bin/python install --no-cache-dir --no-deps /source && rm -r /source
ENV PATH=/opt/seckill/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["python", "-m"]
CMD ["seckill", "--help"]
