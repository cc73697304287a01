apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: vllmdeployments.warmstart.dev
spec:
  group: warmstart.dev
  scope: Namespaced
  names:
    kind: VllmDeployment
    plural: vllmdeployments
    singular: vllmdeployment
    shortNames: [vd]
    categories: [warmstart]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Model, type: string, jsonPath: .spec.model}
        - {name: Ready, type: integer, jsonPath: .status.readyReplicas}
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Prewarm, type: string, jsonPath: '.status.conditions[?(@.type=="Prewarmed")].reason'}
        - {name: Status, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Cache, type: string, jsonPath: .status.lastStart.outcome}
        - {name: Start, type: number, jsonPath: .status.lastStart.seconds}
        - {name: Saved, type: number, jsonPath: .status.lastStart.savedSeconds}
        - {name: Endpoint, type: string, jsonPath: .status.endpoint, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A vLLM server whose model is compiled once, by a Job, before its pods start.
          x-kubernetes-validations:
            - {rule: has(self.spec), fieldPath: .spec, reason: FieldValueRequired, message: give a spec with a model}
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: The model to serve, and how.
              x-kubernetes-validations:
                # Not `required`: beside CEL rules, that adds a puzzling second line to the error.
                - rule: has(self.model)
                  fieldPath: .model
                  reason: FieldValueRequired
                  message: give a Hugging Face id, or a path in the pod
                - rule: >-
                    !has(self.args) || !self.args.exists(word, word in ['--port', '--uds']
                    || word.startsWith('--port=') || word.startsWith('--uds='))
                  fieldPath: .args
                  reason: FieldValueForbidden
                  message: leave out --port and --uds, since the Service and the probes use port 8000
                - rule: >-
                    !has(self.args) || !self.args.exists(word, word == '--model' || word.startsWith('--model='))
                  fieldPath: .args
                  reason: FieldValueForbidden
                  message: leave out --model, since spec.model gives it
                - rule: >-
                    !has(self.revision) || !has(self.args)
                    || !self.args.exists(word, word == '--revision' || word.startsWith('--revision='))
                  fieldPath: .revision
                  reason: FieldValueForbidden
                  message: spec.args has --revision too; keep one of them
                - rule: >-
                    !has(self.compilationConfig) || !has(self.args) || !self.args.exists(word,
                    word.startsWith('-cc') || word.startsWith('--compilation-config')
                    || word.startsWith('--compilation_config'))
                  fieldPath: .compilationConfig
                  reason: FieldValueForbidden
                  message: spec.args has a compilation config too; keep one of them
              properties:
                model:
                  type: string
                  description: Required. A Hugging Face id, or a path in the pod.
                  maxLength: 1024
                  pattern: '^[^-\s]'
                revision:
                  type: string
                  description: The model's branch, tag or commit on the hub.
                  minLength: 1
                  maxLength: 256
                image:
                  type: string
                  description: A stock vLLM image. The default is the chart's vllmImage.
                  pattern: '^\S+$'
                replicas:
                  type: integer
                  format: int32
                  description: The number of serving pods.
                  minimum: 0
                  default: 1
                gpus:
                  type: integer
                  format: int32
                  description: >-
                    GPUs for each pod; 0 for an image with the CPU back end. Above 1 it is also the
                    tensor-parallel size, unless args say how to split the model.
                  minimum: 0
                  default: 1
                accelerator:
                  type: object
                  description: What gpus counts.
                  properties:
                    resource:
                      type: string
                      description: >-
                        Such as amd.com/gpu or nvidia.com/mig-3g.40gb. The default is nvidia.com/gpu,
                        or nothing if the template has a claim or another accelerator of its own.
                      maxLength: 317
                      pattern: '^[a-z0-9.-]+/[A-Za-z0-9._-]+$'
                paused:
                  type: boolean
                  description: Start no Job and roll out nothing. The pods stay, and follow replicas.
                commonMetadata:
                  type: object
                  description: For the Jobs, the Deployment, the Service and the disruption budget.
                  properties:
                    labels:
                      type: object
                      description: Added to their labels.
                      additionalProperties: {type: string}
                    annotations:
                      type: object
                      description: Added to their annotations.
                      additionalProperties: {type: string}
                podDisruptionBudget:
                  type: object
                  description: Make a PodDisruptionBudget for the serving pods.
                  x-kubernetes-validations:
                    - rule: has(self.minAvailable) != has(self.maxUnavailable)
                      message: give either minAvailable or maxUnavailable
                  properties:
                    minAvailable:
                      description: How many pods a drain must leave, as in 1 or 50%.
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      pattern: ^(100|[0-9]{1,2})%$
                    maxUnavailable:
                      description: How many pods a drain may take, as in 1 or 50%.
                      x-kubernetes-int-or-string: true
                      minimum: 0
                      pattern: ^(100|[0-9]{1,2})%$
                args:
                  type: array
                  description: >-
                    More arguments of `vllm serve`, one word each. No shell reads them; $(NAME)
                    expands as in any container. The port is always 8000.
                  maxItems: 256
                  items:
                    type: string
                    maxLength: 16384
                compilationConfig:
                  type: object
                  description: vLLM's compilation config. Do not give it in args as well.
                  x-kubernetes-preserve-unknown-fields: true
                template:
                  type: object
                  description: A pod template, merged over the operator's. The container is named vllm.
                  properties:
                    metadata:
                      type: object
                      description: The pods' labels and annotations.
                      properties:
                        labels:
                          type: object
                          description: Added to the pods' labels.
                          additionalProperties: {type: string}
                        annotations:
                          type: object
                          description: Added to the pods' annotations.
                          additionalProperties: {type: string}
                    spec:
                      type: object
                      description: Any field of a pod's spec; see `kubectl explain pod.spec`.
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        containers:
                          type: array
                          description: The one named vllm is merged over the operator's. Others are sidecars.
                          maxItems: 64
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys: [name]
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [name]
                            x-kubernetes-validations:
                              - rule: self.name == 'vllm' || has(self.image)
                                fieldPath: .image
                                reason: FieldValueRequired
                                message: a sidecar needs one; vLLM's own container is named vllm
                              - rule: self.name != 'vllm' || !(has(self.image) || has(self.command) || has(self.args))
                                reason: FieldValueForbidden
                                message: vllm takes no image, command or args here; use spec.image and spec.args
                            properties:
                              name: {type: string, maxLength: 63, description: "The container's name."}
                              image: {type: string, description: "A sidecar's image."}
                              command: {type: array, items: {type: string}, description: "A sidecar's command."}
                              args: {type: array, items: {type: string}, description: "A sidecar's arguments."}
                strategy:
                  type: object
                  description: >-
                    The Deployment's strategy. By default one pod at a time is replaced: in place
                    with several replicas, and beside the old pod with one.
                  x-kubernetes-validations:
                    - rule: "!has(self.type) || self.type != 'Recreate' || !has(self.rollingUpdate)"
                      fieldPath: .rollingUpdate
                      reason: FieldValueForbidden
                      message: leave it out when the type is Recreate
                  properties:
                    type:
                      type: string
                      description: How old pods are replaced.
                      enum: [RollingUpdate, Recreate]
                    rollingUpdate:
                      type: object
                      description: The limits of a rolling update.
                      x-kubernetes-validations:
                        - rule: >-
                            !has(self.maxSurge) || !has(self.maxUnavailable)
                            || !(string(self.maxSurge) in ['0', '0%'])
                            || !(string(self.maxUnavailable) in ['0', '0%'])
                          fieldPath: .maxUnavailable
                          reason: FieldValueForbidden
                          message: it may not be 0 when maxSurge is 0
                      properties:
                        maxSurge:
                          description: How many pods may run above replicas.
                          x-kubernetes-int-or-string: true
                        maxUnavailable:
                          description: How many pods may be unavailable.
                          x-kubernetes-int-or-string: true
                prewarm:
                  type: object
                  description: The Jobs that compile the model before a rollout.
                  default: {}
                  properties:
                    policy:
                      type: string
                      description: With Never there is no Job; the first pod compiles and publishes.
                      enum: [BeforeRollout, Never]
                      default: BeforeRollout
                    timeoutSeconds:
                      x-kubernetes-int-or-string: true
                      pattern: ^([1-9][0-9]{0,8}s?|[1-9][0-9]{0,3}[mhd])$
                      maximum: 2147483647
                      description: How long a Job may run, as in 90 or 2m. Past it, the rollout is held.
                      minimum: 1
                      default: 21600
                    schedulingTimeoutSeconds:
                      x-kubernetes-int-or-string: true
                      pattern: ^([1-9][0-9]{0,8}s?|[1-9][0-9]{0,3}[mhd])$
                      maximum: 2147483647
                      description: How long a Job may wait for a node, as in 90 or 2m, or longer while an autoscaler is adding one. Past it, the rollout goes on cold, unless whenNoCapacity is Hold.
                      minimum: 1
                      default: 600
                    whenNoCapacity:
                      type: string
                      description: With Hold, a Job that gets no node goes on waiting, and so does the rollout.
                      enum: [RollOut, Hold]
                      default: RollOut
                    retries:
                      type: integer
                      description: How often to try again after vLLM has failed, or a node has evicted the Job's pod.
                      minimum: 0
                      maximum: 10
                      default: 2
                    template:
                      type: object
                      description: A pod template, merged over the serving pod's for the Jobs alone. The Jobs get its labels too.
                      properties:
                        metadata:
                          type: object
                          description: The pods' labels and annotations.
                          properties:
                            labels:
                              type: object
                              description: Added to the pods' labels.
                              additionalProperties: {type: string}
                            annotations:
                              type: object
                              description: Added to the pods' annotations.
                              additionalProperties: {type: string}
                        spec:
                          type: object
                          description: Any field of a pod's spec.
                          x-kubernetes-preserve-unknown-fields: true
                    pools:
                      type: array
                      description: >-
                        One Job for each kind of node. The default is one, placed as the serving
                        pods are.
                      maxItems: 32
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys: [name]
                      items:
                        type: object
                        required: [name]
                        properties:
                          name:
                            type: string
                            description: The pool's name in the status and in its Job's name.
                            maxLength: 63
                            pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'
                          nodeSelector:
                            type: object
                            description: Merged over the pod's node selector.
                            additionalProperties: {type: string}
                          tolerations:
                            type: array
                            description: Added to the pod's tolerations.
                            items:
                              type: object
                              properties:
                                key: {type: string, description: "The taint's key."}
                                operator: {type: string, enum: [Equal, Exists], description: How the value is compared.}
                                value: {type: string, description: "The taint's value."}
                                effect: {type: string, enum: ["", NoSchedule, PreferNoSchedule, NoExecute], description: "The taint's effect."}
                                tolerationSeconds: {type: integer, format: int64, description: How long a NoExecute taint is tolerated.}
                cache:
                  type: object
                  description: How serving pods use the cache.
                  default: {}
                  properties:
                    mode:
                      type: string
                      description: >-
                        ReadWrite pods publish what they had to compile, and ReadOnly pods do not.
                        With Disabled, nothing is prewarmed or restored.
                      enum: [ReadWrite, ReadOnly, Disabled]
                      default: ReadWrite
                    weights:
                      type: boolean
                      description: >-
                        Have a Job copy the hub's weights into the cache, and start every pod from
                        there, at the same commit.
            status:
              type: object
              description: What the operator last saw.
              # Or kstatus would take a resource with no status for healthy.
              default: {observedGeneration: -1}
              properties:
                observedGeneration:
                  type: integer
                  format: int64
                  description: The generation that this status describes.
                replicas:
                  type: integer
                  description: The number of serving pods, old and new.
                readyReplicas:
                  type: integer
                  description: How many of them are ready.
                selector:
                  type: string
                  description: The serving pods' label selector.
                endpoint:
                  type: string
                  description: The server's URL inside the cluster.
                images:
                  type: object
                  description: The current spec's images, kept until it changes what is compiled.
                  properties:
                    vllm: {type: string, description: The image that runs vLLM.}
                    agent: {type: string, description: The image that brings the agent.}
                lastStart:
                  type: object
                  description: The latest start of a serving pod.
                  properties:
                    pod: {type: string, description: The pod's name.}
                    image: {type: string, description: The image that ran vLLM.}
                    time: {type: string, format: date-time, description: When it was ready.}
                    outcome: {type: string, description: 'hit, partial, miss or bypass.'}
                    reason: {type: string, description: A fixed word for the cause.}
                    message: {type: string, description: 'The cause, as in the pod''s log.'}
                    seconds: {type: number, description: From the pod's creation until vLLM was ready.}
                    savedSeconds: {type: number, description: Against the entry's own cold start.}
                    phases:
                      type: object
                      description: The seconds of each phase. They add up to the whole.
                      additionalProperties: {type: number}
                    changes:
                      type: array
                      description: The inputs of the launch key that its rollout changed.
                      items: {type: string}
                previousStart:
                  type: object
                  description: The last start before the rollout that brought lastStart.
                  properties:
                    pod: {type: string, description: The pod's name.}
                    image: {type: string, description: The image that ran vLLM.}
                    time: {type: string, format: date-time, description: When it was ready.}
                    outcome: {type: string, description: 'hit, partial, miss or bypass.'}
                    reason: {type: string, description: A fixed word for the cause.}
                    message: {type: string, description: 'The cause, as in the pod''s log.'}
                    seconds: {type: number, description: From the pod's creation until vLLM was ready.}
                    savedSeconds: {type: number, description: Against the entry's own cold start.}
                    phases:
                      type: object
                      description: The seconds of each phase. They add up to the whole.
                      additionalProperties: {type: number}
                    changes:
                      type: array
                      description: The inputs of the launch key that its rollout changed.
                      items: {type: string}
                lastFailure:
                  type: object
                  description: The latest failure of a Job or of serving pods. It stays after a rollback.
                  properties:
                    time: {type: string, format: date-time, description: When it was seen.}
                    generation: {type: integer, format: int64, description: The generation that failed.}
                    reason: {type: string, description: A fixed word for the cause.}
                    message: {type: string, description: The cause.}
                weights:
                  type: object
                  description: With cache.weights, what was copied for the current spec.
                  properties:
                    job: {type: string, description: The name of the Job that copies them.}
                    state: {type: string, description: 'Running, Blocked, Warm or Cold.'}
                    message: {type: string, description: The cause.}
                    models:
                      type: array
                      description: The served model, and its draft model.
                      items:
                        type: object
                        properties:
                          model: {type: string, description: Its id on the hub.}
                          commit: {type: string, description: The commit that every pod loads.}
                          bytes: {type: integer, format: int64, description: The size of its files.}
                memo:
                  type: string
                  description: The operator's own notes. Their form is private.
                pools:
                  type: array
                  description: Each pool's prewarm, for the current spec.
                  items:
                    type: object
                    properties:
                      name: {type: string, description: The pool's name.}
                      job: {type: string, description: The name of its Job.}
                      state: {type: string, description: 'Running, Blocked, Warm, Cold or Failed.'}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                conditions:
                  type: array
                  description: Prewarmed, Progressing, Ready, Serving, Reconciling and Stalled.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string, description: Which condition this is.}
                      status: {type: string, description: True or False.}
                      reason: {type: string, description: A fixed word for the cause.}
                      message: {type: string, description: The cause and what to do.}
                      observedGeneration: {type: integer, format: int64, description: The generation that it describes.}
                      lastTransitionTime: {type: string, format: date-time, description: When its status last changed.}
