# Settings for openapi-python-client.
project_name_override: slackwater-sdk
package_name_override: slackwater_sdk
# States are plain strings, which a type checker still checks.
literal_enums: true
docstrings_on_attributes: true
class_overrides:
  KubernetesLauncherPodTemplateType0: { class_name: PodTemplate, module_name: pod_template }
  LocalLauncherEnvType0: { class_name: LauncherEnv, module_name: launcher_env }
  PatchGroupBody: { class_name: GroupPatch, module_name: group_patch }
  RetryChangesEnvType0: { class_name: ChangedEnv, module_name: changed_env }
  StageSpecEnvType0: { class_name: StageEnv, module_name: stage_env }
