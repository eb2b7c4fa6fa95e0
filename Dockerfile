FROM python:3.11-slim AS build
RUN pip install --no-cache-dir 'uv>=0.14,<0.15'
WORKDIR /src
COPY . .
RUN UV_PROJECT_ENVIRONMENT=/opt/tokencurve \
    uv sync --locked --extra server --no-dev --no-editable --compile-bytecode

FROM python:3.11-slim
COPY --from=build /opt/tokencurve /opt/tokencurve
RUN useradd --create-home tokencurve
USER tokencurve
ENV PATH=/opt/tokencurve/bin:$PATH
ENTRYPOINT ["tokencurve"]
