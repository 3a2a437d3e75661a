using System.Text.Json;
using ScriptHost;

namespace BBT.Workflow.Definitions;

public class HttpTask : RequestTask
{
    public string Url { get => Text("url") ?? ""; set => SetRequired("url", value); }
    public string Method { get => Text("method") ?? "GET"; set => SetRequired("method", value); }
    public JsonElement? Body => Json("body").Present();
    public string? RawBody => Text("rawBody");
    public string? ContentType => Text("contentType");

    public void SetUrl(string url) => Url = url;
    public void SetBody(object? body) => Set("body", body);
    public void SetRawBody(string? raw) => Set("rawBody", raw);
    public void SetContentType(string? contentType) => Set("contentType", contentType);
}

public sealed class ExternalHttpTask : HttpTask;

public sealed class SoapTask : RequestTask
{
    public string Url { get => Text("url") ?? ""; set => SetRequired("url", value); }
    public string SoapAction => Text("soapAction") ?? "";
    public string SoapVersion => Text("soapVersion") ?? "1.1";
    public string? Body => Text("body");

    public void SetUrl(string url) => Url = url;
    public void SetBody(string? body) => Set("body", body);
    public void SetSoapAction(string? soapAction) => Set("soapAction", soapAction);
}

public sealed class DaprServiceTask : RequestTask
{
    public string AppId => Text("appId") ?? "";
    public string MethodName => Text("methodName") ?? "";
    public string HttpVerb => Text("httpVerb") ?? "";
    public string? QueryString => Text("queryString");
    public JsonElement? Body => Json("body").Present();

    public void SetAppId(string appId) => SetRequired("appId", appId);
    public void SetMethodName(string methodName) => Set("methodName", methodName);
    public void SetQueryString(string? queryString) => Set("queryString", queryString);
    public void SetBody(object? body) => Set("body", body);
}

public sealed class GetInstanceDataTask : RequestTask
{
    public string TriggerDomain => Text("domain") ?? "";
    public string TriggerFlow => Text("flow") ?? "";
    public string? TriggerKey => Text("key");
    public Guid? TriggerInstanceId => Guid.TryParse(Text("instanceId"), out Guid id) ? id : null;
    public string? Identifier => TriggerInstanceId?.ToString() ?? TriggerKey;
    public string[]? Extensions => Texts("extensions");
    public bool UseDapr => Flag("useDapr") ?? false;

    public void SetDomain(string domain) => SetRequired("domain", domain);
    public void SetFlow(string flow) => SetRequired("flow", flow);
    public void SetKey(string? key) => Set("key", key);
    public void SetExtensions(string[]? extensions) => Set("extensions", extensions);
    public void SetUseDapr(bool useDapr) => Set("useDapr", useDapr);
    public void SetValidateSSL(bool validateSSL) => Set("validateSsl", validateSSL);

    /// <summary>Text that is not a GUID is taken as the instance's key.</summary>
    public void SetInstance(string? instanceId)
    {
        bool isGuid = Guid.TryParse(instanceId, out Guid id);
        Set("instanceId", isGuid ? id : null);
        if (!isGuid && !string.IsNullOrWhiteSpace(instanceId)) SetKey(instanceId);
    }
}

public sealed class DaprHttpEndpointTask : WorkflowTask
{
    public string EndpointName => Text("endpointName") ?? "";
    public string Path => Text("path") ?? "";
    public string Method => Text("method") ?? "GET";
    public JsonElement Body => Json("body");
}

public sealed class DaprBindingTask : WorkflowTask
{
    public string BindingName => Text("bindingName") ?? "";
    public string Operation => Text("operation") ?? "";
    public JsonElement Metadata => Json("metadata");
    public JsonElement Data => Json("data");
}
