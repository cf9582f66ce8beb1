# Where each instrumentation writes each field. For one span and field, the first key with a value wins, in the
# order of this file. docs/mapping.md explains the key syntax, which traceeval.yml shares.
dialects:
  application:
    scenario: [app.scenario, llm.operation]
    secondary_scenarios: [app.secondary_scenarios, app.scenario.secondary]
    route_class: [llm.route_class, app.route_class]
    environment: [deployment.environment.name, deployment.environment, app.environment]
    app_version: [app.version, service.version]
    request_id: [app.request_id]
    outcome: [app.outcome]
    workflow_outcome: [llm.workflow.outcome]
    error_type: [error.type, "@exception/exception.type"]
    finish_reason: [finish_reason]
    quality_signal: [app.quality_signal]
    eval_eligible: [app.eval.eligible, traceeval.eval.eligible]
    synthetic_traffic: [app.synthetic]
    deleted_user_data: [app.user_data.deleted]
    trace_cost: [llm.observed_cost_usd]
    retry_count: [llm.retry_count, app.retry_count, retry_count]
    attempt: [llm.attempt]
    fallback: [llm.fallback, llm.used_fallback, app.used_fallback]
    queue_wait_ms: [app.queue_wait_ms, queue_wait_ms]
    sample_rate: [SampleRate]
    summary: [traceeval.summary]
    kind: [app.span.kind]
    billing_id: [billing.call_id]
    cost: [cost.amount]
    currency: [cost.currency]
    cost_state: [cost.accounting_state]
    pricing_version: [cost.pricing_version]
    input_tokens: [usage.input_tokens, llm.usage.input_tokens]
    output_tokens: [usage.output_tokens, llm.usage.output_tokens]
    cache_read_tokens: [usage.cached_input_tokens, llm.usage.cached_input_tokens]
    reasoning_tokens: [usage.reasoning_tokens]
    user_id: [app.user_id]
    session_id: [app.session_id]
    prompt_version: [app.prompt_version]
    service_tier: [llm.service_tier]
    processing: [llm.processing]
    speed: [llm.speed]
    tool_name: [llm.tool.name]
    tool_failed: [llm.tool_call.failed]

  # LangSmith calls a prompt template `chat` and a retriever `embeddings`, and guesses the provider from the model's
  # name, so its own keys go first. LangChain puts a service tier's name in front of a detail's.
  langsmith:
    kind: [langsmith.span.kind]
    provider: [langsmith.metadata.ls_provider]
    model_label: [langsmith.metadata.ls_model_name]
    input_tokens: [langsmith.metadata.usage_metadata#input_tokens]
    output_tokens: [langsmith.metadata.usage_metadata#output_tokens]
    cache_read_tokens:
      - langsmith.metadata.usage_metadata#input_token_details.*cache_read*
      - gen_ai.usage.input_token_details#*cache_read*
    cache_write_tokens:
      - langsmith.metadata.usage_metadata#input_token_details.*ephemeral*
      - langsmith.metadata.usage_metadata#input_token_details.*cache_creation*
      - gen_ai.usage.input_token_details#*ephemeral*
      - gen_ai.usage.input_token_details#*cache_creation*
    reasoning_tokens:
      - langsmith.metadata.usage_metadata#output_token_details.*reasoning*
      - gen_ai.usage.output_token_details#*reasoning*
    cache_write_1h_tokens:
      - langsmith.metadata.usage_metadata#input_token_details.ephemeral_1h_input_tokens
      - gen_ai.usage.input_token_details#ephemeral_1h_input_tokens
    input_audio_tokens:
      - langsmith.metadata.usage_metadata#input_token_details.audio
      - gen_ai.usage.input_token_details#audio
    output_audio_tokens:
      - langsmith.metadata.usage_metadata#output_token_details.audio
      - gen_ai.usage.output_token_details#audio
    cost: [langsmith.metadata.usage_metadata#total_cost]
    service_tier: [gen_ai.response.service_tier, langsmith.metadata.service_tier]
    user_id: [langsmith.metadata.user_id]
    session_id: [langsmith.metadata.session_id, langsmith.metadata.thread_id, langsmith.metadata.conversation_id]
    prompt_version: [langsmith.metadata.prompt_version, langsmith.metadata.lc_hub_commit_hash]

  # Other applications use these names for other things. A tool's failure is on a span inside the tool's own.
  claude_code:
    input_tokens: [input_tokens if $name=claude_code.*]
    output_tokens: [output_tokens if $name=claude_code.*]
    cache_read_tokens: [cache_read_tokens if $name=claude_code.*]
    cache_write_tokens: [cache_creation_tokens if $name=claude_code.*]
    attempt: [attempt if $name=claude_code.*]
    speed: [speed if speed=fast if $name=claude_code.*]
    first_token_ms: [ttft_ms if $name=claude_code.*]
    tool_label: [tool_name]
    tool_failed: [$=true if success=false if $name=claude_code.tool.execution]
    tool_result: ["@tool.output/content", "@tool.output/output"]

  # A call's counts are on the span of its stream's last event, which does not time the call. The turn has the model.
  codex:
    kind:
      - $=codex.response if codex.usage.total_tokens
      - $=workflow if codex.turn.token_usage.input_tokens
      - $=tool if aborted if tool_name
    input_tokens: [codex.turn.token_usage.input_tokens]
    output_tokens: [codex.turn.token_usage.output_tokens]
    total_tokens: [codex.usage.total_tokens, codex.turn.token_usage.total_tokens]
    cache_read_tokens: [codex.turn.token_usage.cached_input_tokens]
    cache_write_tokens: [codex.turn.token_usage.cache_write_input_tokens]
    reasoning_tokens: [codex.usage.reasoning_output_tokens, codex.turn.token_usage.reasoning_output_tokens]
    session_id: [conversation.id, thread.id if turn.id if thread.id=*-*]

  vercel:
    kind: [ai.operationId]
    model: [ai.response.model, ai.model.id]
    provider: [ai.model.provider]
    response_id: [ai.response.id]
    input_tokens:
      - ai.response.providerMetadata#anthropic.usage.*input_tokens*
      - ai.usage.inputTokens
      - ai.usage.promptTokens
      - ai.usage.tokens
    output_tokens: [ai.usage.outputTokens, ai.usage.completionTokens]
    total_tokens: [ai.usage.totalTokens]
    cache_read_tokens:
      - ai.usage.inputTokenDetails.cacheReadTokens
      - ai.usage.cachedInputTokens
      - ai.response.providerMetadata#openai.cachedPromptTokens
      - ai.response.providerMetadata#anthropic.usage.cache_read_input_tokens
      - ai.response.providerMetadata#anthropic.cacheReadInputTokens
      - ai.response.providerMetadata#bedrock.usage.cacheReadInputTokens
    cache_write_tokens:
      - ai.usage.inputTokenDetails.cacheWriteTokens
      - ai.response.providerMetadata#anthropic.usage.cache_creation_input_tokens
      - ai.response.providerMetadata#anthropic.cacheCreationInputTokens
      - ai.response.providerMetadata#bedrock.usage.cacheWriteInputTokens
      - ai.response.providerMetadata#bedrock.usage.cacheCreationInputTokens
    reasoning_tokens:
      - ai.usage.outputTokenDetails.reasoningTokens
      - ai.usage.reasoningTokens
      - ai.response.providerMetadata#openai.reasoningTokens
    cache_write_1h_tokens: [ai.response.providerMetadata#anthropic.usage.cache_creation.ephemeral_1h_input_tokens]
    web_searches: [ai.response.providerMetadata#anthropic.usage.server_tool_use.web_search_requests]
    service_tier:
      - ai.response.providerMetadata#openai.serviceTier
      - ai.response.providerMetadata#anthropic.usage.service_tier
    speed: [ai.response.providerMetadata#anthropic.usage.speed]
    finish_reason: [ai.response.finishReason]
    input: [ai.prompt.messages, ai.prompt, ai.value, ai.values]
    output: [ai.response.text, ai.response.object, ai.response.toolCalls]
    user_id: [ai.telemetry.metadata.userId]
    session_id: [ai.telemetry.metadata.sessionId]
    prompt_version: [ai.telemetry.metadata.langfusePrompt#version, ai.telemetry.metadata.promptVersion]
    first_token_ms: [ai.response.msToFirstChunk, ai.stream.msToFirstChunk]
    tool_name: [ai.toolCall.name]
    tool_call_id: [ai.toolCall.id]
    tool_arguments: [ai.toolCall.args]
    tool_result: [ai.toolCall.result]

  openinference:
    kind: [openinference.span.kind]
    model: [llm.response.model_name, llm.model_name, llm.request.model_name, embedding.model_name,
            reranker.model_name]
    model_label: [llm.invocation_parameters#model, metadata#ls_model_name]
    provider: [llm.provider, llm.system]
    input_tokens: [llm.token_count.prompt]
    output_tokens: [llm.token_count.completion]
    total_tokens: [llm.token_count.total]
    cache_read_tokens: [llm.token_count.prompt_details.cache_read]
    cache_write_tokens: [llm.token_count.prompt_details.cache_write]
    reasoning_tokens: [llm.token_count.completion_details.reasoning]
    cost: [llm.cost.total, llm.cost.prompt + llm.cost.completion]
    input_audio_tokens: [llm.token_count.prompt_details.audio]
    output_audio_tokens: [llm.token_count.completion_details.audio]
    user_id: [user.id, metadata#user_id]
    session_id: [session.id, metadata#session_id]
    prompt_version: [llm.prompt_template.version, metadata#prompt_version, metadata#lc_hub_commit_hash]
    first_token_at: ["@First Token Stream Event/$time"]
    finish_reason: [llm.finish_reason]
    input:
      - llm.input_messages.N.message.content
      - llm.input_messages.N.message.contents.0.message_content.text
      - input.value
    output: [output.value, llm.output_messages.N.message.content, llm.output_messages.N.message.role]
    tool_name: [tool.name]
    tool_call_id: [tool.id, tool_call.id]
    documents: [retrieval.documents.N.document.content, reranker.output_documents.N.document.content]

  # Bedrock has one operation for all its models, so only the name tells an embedding.
  bedrock:
    kind:
      - $=embedding if gen_ai.system=aws* if gen_ai.request.model=*embed*
      - $=embedding if gen_ai.provider.name=aws* if gen_ai.request.model=*embed*

  # OpenTelemetry GenAI, old and new. Microsoft Agent Framework and OpenAI Agents' instrumentor write no other keys.
  # Google ADK, Strands, OpenLIT, Pydantic AI and LiteLLM build on it.
  opentelemetry:
    kind: [gen_ai.operation.name]
    model: [gen_ai.response.model, gen_ai.request.model]
    provider: [gen_ai.provider.name, gen_ai.system]
    response_id: [gen_ai.response.id]
    input_tokens: [gen_ai.usage.input_tokens, gen_ai.usage.prompt_tokens]
    output_tokens: [gen_ai.usage.output_tokens, gen_ai.usage.completion_tokens]
    total_tokens: [gen_ai.usage.total_tokens]
    cache_read_tokens: [gen_ai.usage.cache_read.input_tokens]
    cache_write_tokens: [gen_ai.usage.cache_creation.input_tokens, gen_ai.usage.cache_write.input_tokens]
    reasoning_tokens: [gen_ai.usage.reasoning.output_tokens]
    cache_write_1h_tokens: [gen_ai.usage.cache_creation.ephemeral_1h_input_tokens]
    web_searches: [gen_ai.usage.server_tool_use.web_search_requests]
    input_audio_tokens: [gen_ai.usage.audio.input_tokens]
    output_audio_tokens: [gen_ai.usage.audio.output_tokens]
    cache_audio_read_tokens: [gen_ai.usage.audio.cache_read.input_tokens]
    input_image_tokens: [gen_ai.usage.image.input_tokens]
    output_image_tokens: [gen_ai.usage.image.output_tokens]
    service_tier: [openai.response.service_tier, gen_ai.openai.response.service_tier]
    user_id: [enduser.id]
    session_id: [gen_ai.conversation.id]
    prompt_version: [gen_ai.prompt.version]
    first_token_s: [gen_ai.response.time_to_first_chunk, gen_ai.client.operation.time_to_first_chunk]
    finish_reason: [gen_ai.response.finish_reasons]
    synthetic_traffic: [user_agent.synthetic.type]
    instructions: [gen_ai.system_instructions, "@*/gen_ai.system_instructions"]
    input:
      - gen_ai.input.messages
      - "@*/gen_ai.input.messages"
      - "@gen_ai.user.message/content"
      - gen_ai.prompt
      - "@*/gen_ai.prompt"
    output:
      - gen_ai.output.messages
      - "@*/gen_ai.output.messages"
      - "@gen_ai.choice/message"
      - gen_ai.completion
      - "@*/gen_ai.completion"
    tool_name: [gen_ai.tool.name]
    tool_call_id: [gen_ai.tool.call.id]
    tool_arguments: [gen_ai.tool.call.arguments]
    tool_result: [gen_ai.tool.call.result]
    documents: [gen_ai.retrieval.documents]

  # Anthropic's Python client writes spans of its own.
  anthropic:
    cache_write_1h_tokens: [anthropic.usage.cache_creation.ephemeral_1h_input_tokens]
    service_tier: [anthropic.response.service_tier]

  openllmetry:
    kind: [traceloop.span.kind, llm.request.type]
    model_label: [traceloop.association.properties.ls_model_name]
    user_id: [traceloop.association.properties.user_id, gen_ai.user, llm.user]
    session_id: [traceloop.association.properties.session_id, traceloop.association.properties.thread_id]
    prompt_version: [traceloop.prompt.version, traceloop.association.properties.prompt_version]
    first_token_at: ["@gen_ai.content.completion.chunk/$time", "@llm.content.completion.chunk/$time"]
    total_tokens: [llm.usage.total_tokens]
    input_tokens: [llm.usage.prompt_tokens]
    output_tokens: [llm.usage.completion_tokens]
    cache_read_tokens: [gen_ai.usage.cache_read_input_tokens]
    cache_write_tokens: [gen_ai.usage.cache_creation_input_tokens]
    reasoning_tokens: [gen_ai.usage.reasoning_tokens, llm.usage.reasoning_tokens]
    input: [gen_ai.prompt.N.content, traceloop.entity.input]
    output: [gen_ai.completion.N.content, gen_ai.completion.N.role, traceloop.entity.output]
    tool_label: [traceloop.entity.name]
    documents: ["@db.query.result/db.query.result.document"]

  openlit:
    cache_read_tokens: [gen_ai.usage.prompt_tokens_details.cached_tokens]
    cache_write_tokens: [gen_ai.usage.prompt_tokens_details.cache_creation_tokens]
    reasoning_tokens: [gen_ai.usage.completion_tokens_details.reasoning_tokens]
    output_audio_tokens: [gen_ai.usage.completion_tokens_details.audio_tokens]
    cost: [gen_ai.usage.cost]
    user_id: [gen_ai.user.id, gen_ai.request.user]
    session_id: [gen_ai.session.id]
    # With no stream, it gives the whole duration.
    first_token_s: [gen_ai.server.time_to_first_token if gen_ai.request.stream=true]
    tool_arguments: [gen_ai.tool.input]
    tool_result: [gen_ai.tool.output]

  pydantic_ai:
    cache_read_tokens: [gen_ai.usage.details.cache_read_tokens, gen_ai.usage.details.cache_read_input_tokens]
    cache_write_tokens: [gen_ai.usage.details.cache_write_tokens, gen_ai.usage.details.cache_creation_input_tokens]
    reasoning_tokens: [gen_ai.usage.details.reasoning_tokens, gen_ai.usage.details.thoughts_tokens]
    cache_write_1h_tokens: [gen_ai.usage.details.ephemeral_1h_input_tokens]
    input_audio_tokens: [gen_ai.usage.details.input_audio_tokens]
    cache_audio_read_tokens: [gen_ai.usage.details.cache_audio_read_tokens]
    output_audio_tokens: [gen_ai.usage.details.output_audio_tokens]
    input_image_tokens: [gen_ai.usage.details.image_prompt_tokens]
    output_image_tokens: [gen_ai.usage.details.image_candidates_tokens, gen_ai.usage.details.image_response_tokens]
    web_searches: [gen_ai.usage.details.web_search_requests]
    processing: [$=batch if pydantic_ai.batch.id]
    cost: [operation.cost]
    input: [pydantic_ai.all_messages, all_messages_events]
    output: [final_result]
    tool_arguments: [tool_arguments]
    tool_result: [tool_response]

  google_adk:
    total_tokens: [gcp.vertex.agent.llm_response#usage_metadata.total_token_count]
    cache_read_tokens: [gcp.vertex.agent.llm_response#usage_metadata.cached_content_token_count]
    reasoning_tokens: [gcp.vertex.agent.llm_response#usage_metadata.thoughts_token_count]
    session_id: [gcp.vertex.agent.session_id]
    input: [gcp.vertex.agent.llm_request]
    output: [gcp.vertex.agent.llm_response]
    tool_arguments: [gcp.vertex.agent.tool_call_args]
    tool_result: [gcp.vertex.agent.tool_response]

  genkit:
    kind: ["genkit:metadata:subtype"]
    model: ["genkit:name if genkit:metadata:subtype=model"]
    input_tokens: ["genkit:output#usage.inputTokens if genkit:metadata:subtype=model"]
    output_tokens: ["genkit:output#usage.outputTokens if genkit:metadata:subtype=model"]
    total_tokens: ["genkit:output#usage.totalTokens"]
    cache_read_tokens: ["genkit:output#usage.cachedContentTokens"]
    reasoning_tokens: ["genkit:output#usage.thoughtsTokens"]
    input: ["genkit:input"]
    output: ["genkit:output"]

  strands:
    first_token_ms: [gen_ai.server.time_to_first_token if $scope=strands*]
    cache_write_tokens: [gen_ai.usage.cache_write_input_tokens]
    tool_failed: [gen_ai.tool.status, tool.status]
    tool_arguments: ["@gen_ai.tool.message/content"]

  litellm:
    response_id: [litellm.call_id]
    cost: [litellm.cost.total, gen_ai.cost.total_cost, gen_ai.cost.input_cost + gen_ai.cost.output_cost]
    cache_hit: [litellm.cache_hit]

  livekit:
    input_audio_tokens: [gen_ai.usage.input_audio_tokens]
    output_audio_tokens: [gen_ai.usage.output_audio_tokens]

  sentry:
    cache_read_tokens: [gen_ai.usage.input_tokens.cached]
    cache_write_tokens: [gen_ai.usage.input_tokens.cache_write]
    reasoning_tokens: [gen_ai.usage.output_tokens.reasoning]

  any_agent:
    cost: [gen_ai.usage.input_cost + gen_ai.usage.output_cost]
    output: [gen_ai.output]
    tool_arguments: [gen_ai.tool.args]

  mlflow:
    kind: ["mlflow.spanType#"]
    model: ["mlflow.llm.model#"]
    provider: ["mlflow.llm.provider#"]
    input_tokens: ["mlflow.chat.tokenUsage#input_tokens"]
    output_tokens: ["mlflow.chat.tokenUsage#output_tokens"]
    total_tokens: ["mlflow.chat.tokenUsage#total_tokens"]
    cache_read_tokens: ["mlflow.chat.tokenUsage#cache_read_input_tokens"]
    cache_write_tokens: ["mlflow.chat.tokenUsage#cache_creation_input_tokens"]
    cost: ["mlflow.llm.cost#total_cost", "mlflow.llm.cost#input_cost + mlflow.llm.cost#output_cost"]
    input: [mlflow.spanInputs]
    output: [mlflow.spanOutputs]

  # Langfuse keeps each detail beside `input` or `output`, unless it passes on OpenAI's own usage object.
  # Its counts for a priority tier repeat the others.
  langfuse:
    kind: [langfuse.observation.type]
    environment: [langfuse.environment]
    app_version: [langfuse.release, langfuse.version]
    scenario: [langfuse.trace.metadata.app.scenario, langfuse.observation.metadata.app.scenario]
    user_id:
      - langfuse.user.id
      - langfuse.observation.metadata.langfuse_user_id#
      - langfuse.trace.metadata.langfuse_user_id#
      - langfuse.trace.metadata.user_id#
    session_id:
      - langfuse.session.id
      - langfuse.observation.metadata.langfuse_session_id#
      - langfuse.trace.metadata.langfuse_session_id#
      - langfuse.trace.metadata.thread_id#
    prompt_version:
      - langfuse.observation.prompt.version
      - langfuse.prompt.version
      - langfuse.trace.metadata.prompt_version#
      - langfuse.observation.metadata.prompt_version#
    first_token_at: [langfuse.observation.completion_start_time]
    model: [langfuse.observation.model.name]
    model_label: [langfuse.observation.metadata.ls_model_name#, ls_model_name]
    provider: [langfuse.observation.metadata.ls_provider#, ls_provider]
    input_tokens:
      - langfuse.observation.usage_details#prompt_tokens
      - langfuse.observation.usage_details#*input*!priority
    output_tokens:
      - langfuse.observation.usage_details#completion_tokens
      - langfuse.observation.usage_details#*output*!priority
    total_tokens: [langfuse.observation.usage_details#total, langfuse.observation.usage_details#total_tokens]
    cache_read_tokens:
      - langfuse.observation.usage_details#prompt_tokens_details.cached_tokens
      - langfuse.observation.usage_details#input_tokens_details.cached_tokens
      - langfuse.observation.usage_details#*cache_read*
      - langfuse.observation.usage_details#*cached*
    cache_write_tokens:
      - langfuse.observation.usage_details#cache_creation_input_tokens
      - langfuse.observation.usage_details#*ephemeral*
      - langfuse.observation.usage_details#*cache_creation*
      - langfuse.observation.usage_details#*cache_write*
    reasoning_tokens:
      - langfuse.observation.usage_details#completion_tokens_details.reasoning_tokens
      - langfuse.observation.usage_details#output_tokens_details.reasoning_tokens
      - langfuse.observation.usage_details#*reasoning*
    cache_write_1h_tokens: [langfuse.observation.usage_details#*_1h*]
    input_audio_tokens:
      - langfuse.observation.usage_details#prompt_tokens_details.audio_tokens
      - langfuse.observation.usage_details#*input_audio*
    output_audio_tokens:
      - langfuse.observation.usage_details#completion_tokens_details.audio_tokens
      - langfuse.observation.usage_details#*output_audio*
    input_image_tokens: [langfuse.observation.usage_details#*input_image*]
    output_image_tokens: [langfuse.observation.usage_details#*output_image*]
    service_tier:
      - $=flex if langfuse.observation.usage_details#input_flex
      - $=priority if langfuse.observation.usage_details#input_priority
      - langfuse.observation.model.parameters#service_tier
    speed: [langfuse.observation.model.parameters#speed if langfuse.observation.model.parameters#speed=fast]
    cost: [langfuse.observation.cost_details#total, langfuse.observation.cost_details#**]
    input: [langfuse.trace.input, langfuse.observation.input]
    output: [langfuse.trace.output, langfuse.observation.output]

  # The other names of counts that Langfuse's OpenTelemetry endpoint takes. It takes each under both prefixes.
  langfuse_ingestion:
    input_tokens:
      [gen_ai.usage.prompt, gen_ai.usage.input, llm.token_count.prompt_tokens, llm.token_count.input_tokens]
    output_tokens:
      [gen_ai.usage.completion, gen_ai.usage.output, llm.token_count.completion_tokens,
       llm.token_count.output_tokens]
    total_tokens: [gen_ai.usage.total, llm.token_count.total_tokens]
    cache_read_tokens:
      [gen_ai.usage.cache_read_tokens, gen_ai.usage.prompt_details.cache_read, gen_ai.usage.input_cached_tokens,
       llm.token_count.cache_read.input_tokens, llm.token_count.cache_read_input_tokens,
       llm.token_count.cache_read_tokens, llm.token_count.details.cache_read_tokens,
       llm.token_count.details.cache_read_input_tokens, llm.token_count.input_cached_tokens]
    cache_write_tokens:
      [gen_ai.usage.cache_write_tokens, gen_ai.usage.prompt_details.cache_write, gen_ai.usage.input_cache_creation,
       llm.token_count.cache_creation.input_tokens, llm.token_count.cache_write.input_tokens,
       llm.token_count.cache_creation_input_tokens, llm.token_count.cache_write_tokens,
       llm.token_count.details.cache_write_tokens, llm.token_count.details.cache_creation_input_tokens,
       llm.token_count.input_cache_creation]
    reasoning_tokens:
      [gen_ai.usage.completion_details.reasoning, gen_ai.usage.output_reasoning_tokens,
       llm.token_count.reasoning.output_tokens]
    input_audio_tokens: [gen_ai.usage.prompt_details.audio]
    output_image_tokens: [gen_ai.usage.output_image_tokens]
    output_audio_tokens: [gen_ai.usage.completion_details.audio]

  # Opik's columns. Its SDKs keep the provider's own counts under `original_usage`. Those go first, as for
  # Anthropic its `completion_tokens` include the cache writes.
  opik:
    kind: [opik.type]
    environment: [opik.environment]
    error_type: [opik.error_type]
    session_id: [opik.thread_id]
    prompt_version: [opik.prompt_version]
    service_tier: [opik.service_tier]
    first_token_ms: [opik.ttft]
    model: [opik.model]
    provider: [opik.provider]
    input_tokens:
      - opik.usage.original_usage.input_tokens + opik.usage.original_usage.cache_read_input_tokens
        + opik.usage.original_usage.cache_creation_input_tokens
      - opik.usage.original_usage.inputTokens + opik.usage.original_usage.cacheReadInputTokens
        + opik.usage.original_usage.cacheWriteInputTokens
      - opik.usage.prompt_tokens
    output_tokens:
      - opik.usage.original_usage.output_tokens
      - opik.usage.original_usage.outputTokens
      - opik.usage.completion_tokens
    total_tokens: [opik.usage.total_tokens]
    cache_read_tokens:
      - opik.usage.original_usage.prompt_tokens_details.cached_tokens
      - opik.usage.original_usage.input_tokens_details.cached_tokens
      - opik.usage.original_usage.cache_read_input_tokens
      - opik.usage.original_usage.cached_content_token_count
      - opik.usage.original_usage.cacheReadInputTokens
      - opik.usage.cache_read_input_tokens
      - opik.usage.cache_read.input_tokens
    cache_write_tokens:
      - opik.usage.original_usage.cache_creation_input_tokens
      - opik.usage.original_usage.cacheWriteInputTokens
      - opik.usage.cache_creation_input_tokens
      - opik.usage.cache_creation.input_tokens
    reasoning_tokens:
      - opik.usage.original_usage.completion_tokens_details.reasoning_tokens
      - opik.usage.original_usage.output_tokens_details.reasoning_tokens
      - opik.usage.original_usage.thoughts_token_count
    cache_write_1h_tokens: [opik.usage.original_usage.cache_creation.ephemeral_1h_input_tokens]
    input_audio_tokens: [opik.usage.original_usage.prompt_tokens_details.audio_tokens]
    output_audio_tokens: [opik.usage.original_usage.completion_tokens_details.audio_tokens]
    web_searches: [opik.usage.original_usage.server_tool_use.web_search_requests]
    cost: [opik.cost]
    input: [opik.input]
    output: [opik.output]

  # What a request asked for, which may not be what it got.
  requests:
    service_tier: [openai.request.service_tier, gen_ai.openai.request.service_tier, gen_ai.request.service_tier,
                   anthropic.request.service_tier, llm.invocation_parameters#service_tier]
    speed: [llm.invocation_parameters#speed if llm.invocation_parameters#speed=fast]
    user_id: [llm.invocation_parameters#user]

  other:
    kind: [db.system.name, db.system, $name]
    scenario: [$name]
    model_label: [llm.response.model, model, model_name]
    user_id: [user_id]
    session_id: [session_id, thread_id if ls_integration]
    prompt_version: [prompt.version, prompt_version]
    cache_read_tokens: [gen_ai.usage.cached_tokens]
    input: [user_prompt]

# JSON attributes that hold prompts or answers beside the members that are read above. Only those members are kept.
mixed_documents:
  [metadata, llm.invocation_parameters, ai.response.providerMetadata, ai.telemetry.metadata.langfusePrompt,
   gcp.vertex.agent.llm_response, "genkit:output", langfuse.observation.model.parameters]

# Attributes that hold a dictionary of counts as Python prints it, with single quotes.
python_documents: [gen_ai.usage.input_token_details, gen_ai.usage.output_token_details]

# What a span is, by the first `kind` key whose lower-cased value is listed.
kinds:
  model:
    [model, llm, chat, chat_model, generation, generate_content, text_completion, completion, acompletion,
     atext_completion, responses, aresponses, call_llm, ai.generatetext.dogenerate, ai.streamtext.dostream,
     ai.generateobject.dogenerate, ai.streamobject.dostream, claude_code.llm_request]
  embedding: [embedding, embeddings, aembedding, embedder, ai.embed.doembed, ai.embedmany.doembed]
  retrieval:
    [retrieval, retriever, retrieve, reranker, rerank, vectordb, pinecone, chroma, chromadb, qdrant, milvus,
     weaviate, lancedb, marqo, ai.rerank.dorerank]
  tool: [tool, execute_tool, ai.toolcall, tool.execute, claude_code.tool]
  queue: [queue, queue.wait]
  workflow:
    [workflow, agent, chain, task, prompt, parser, invoke_agent, create_agent, invoke_workflow, execute_event_loop_cycle,
     ai.generatetext, ai.streamtext, ai.generateobject, ai.streamobject, ai.embed, ai.embedmany, ai.rerank,
     flow, claude_code.interaction, codex.response]

# Values of a `kind` key that say more than the kind does.
roles:
  rerank: [rerank, reranker, ai.rerank.dorerank]
  guardrail: [guardrail, guardrail_check, moderation]
  part_of_turn: [codex.response]

# Spans that may be the root when their parent was not collected: an application's top span, or a whole run of an
# agent or workflow. All of a rule's patterns must match the lower-cased value; one that begins with ! must not.
whole_runs:
  - {langfuse.internal.is_app_root: ^true$}
  - {langfuse.internal.as_root: ^true$}
  - {gen_ai.operation.name: ^invoke_(agent|workflow)$}
  - {ai.operationId: '^ai\.(generate|stream)(text|object)$'}
  - {traceloop.span.kind: ^(workflow|agent)$}
  - {openinference.span.kind: ^agent$, metadata#langgraph_step: ^$}
  - {openinference.span.kind: ^chain$, metadata#ls_integration: ^(langgraph|langchain_create_agent)$,
     metadata#langgraph_step: ^$}
  - {openinference.span.kind: ^chain$, $name: ^(langgraph|agentexecutor)$, metadata#langgraph_step: ^$}
  - {langsmith.span.kind: ^chain$, langsmith.metadata.ls_integration: ^(langgraph|langchain_create_agent)$,
     langsmith.metadata.langgraph_step: ^$}
  - {openinference.span.kind: ^chain$, $name: \.kickoff$}  # a crew or a flow of CrewAI
  - {$name: ^invocation( |$), $scope: ^gcp\.vertex\.agent$|google_adk}
  - {$name: ^agent run$, $scope: ^pydantic-ai$}
  - {span.type: ^interaction$, $name: ^claude_code}
  - {codex.turn.token_usage.input_tokens: .}
  - {"genkit:metadata:subtype": ^flow$}
  - {langfuse.observation.type: ^agent$}
  - {mlflow.spanType: '^"?(agent|workflow)"?$'}

# Instrumentations whose input count leaves cached tokens out. The rules are written as above.
# Elsewhere the counts themselves can prove it: more cached than input, or a total that adds up only so.
cached_beside_input:
  - {$name: ^claude_code\., input_tokens: .}
  # Every release of OpenLLMetry's Bedrock instrumentor, as of 0.62.4, leaves them out of its total too.
  - {$scope: ^opentelemetry\.instrumentation\.bedrock}
  # OpenInference's Claude Agent SDK added them to the input soon after it began to write the provider.
  - {$scope: claude_agent_sdk, llm.token_count.prompt: ., llm.provider: ^$}
  # OpenLIT's instrumentors of frameworks, which also name these providers, count them inside.
  - {$scope: '^openlit($|\.otel|\.instrumentation\.(anthropic|bedrock))', gen_ai.provider.name: anthropic|bedrock}
  - {$scope: '^openlit($|\.otel|\.instrumentation\.(anthropic|bedrock))', gen_ai.system: anthropic|bedrock}
  - {$scope: ^$, telemetry.sdk.name: ^openlit, gen_ai.provider.name: ^anthropic}
  # Strands counts them inside in the releases that also write the standard keys.
  - gen_ai.usage.cache_write_input_tokens: .
    gen_ai.usage.cache_creation.input_tokens: ^$
    gen_ai.request.model: claude|anthropic
  - $scope: ^strands
    gen_ai.usage.cache_read_input_tokens: .
    gen_ai.usage.cache_read.input_tokens: ^$
    gen_ai.request.model: claude|anthropic
  # The AI SDK counts them inside from version 6. Where Anthropic's own counts are there, they are read instead.
  - ai.model.provider: anthropic
    ai.usage.cachedInputTokens: .
    ai.usage.inputTokenDetails.cacheReadTokens: ^$
    ai.request.headers.user-agent: ^$|\bai/[1-5]\.
    ai.response.providerMetadata#anthropic.usage.input_tokens: ^$
  - ai.model.provider: anthropic|bedrock
    ai.usage.promptTokens: .
    ai.request.headers.user-agent: ^$|\bai/[1-5]\.
    ai.response.providerMetadata#anthropic.usage.input_tokens: ^$
  - ai.model.provider: bedrock
    ai.request.headers.user-agent: \bai/[1-5]\.
    ai.response.providerMetadata#anthropic.usage.input_tokens: ^$

# Input keys that hold a whole run, answers included. The input is what comes up to the user's last message.
transcripts: [pydantic_ai.all_messages, all_messages_events]

workflow_outcomes:
  completed: success
  failed: terminal_error
  abandoned: cancelled
  guardrail_blocked: policy_blocked
